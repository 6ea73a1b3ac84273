"""Learn each host's devices by running a small task there."""

from dataclasses import replace
from functools import partial

from gangline.discovery import Inventory
from gangline.framework.core.actions import KillTask, ProbeAssignment, SaveInventory
from gangline.framework.core.context import Context
from gangline.framework.core.events import TaskUpdated
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Task
from gangline.framework.core.state.resources import NOTHING, Resources
from gangline.protocol.executor_messages import FINAL_PHASES

PREFIX = "probe."
_COST = Resources(millicpus=100, memory_mib=384)
_RETRY_S = 300


class HostProbes:
    """A probe takes no GPU, so it can run beside any job.

    If it is denied the devices, the agent has Mesos's isolator. Then a second probe takes all of
    the agent's GPUs, once they are free.
    """

    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self._running: dict[str, Task] = {}

    def launch(self, host: Host) -> ProbeAssignment | None:
        """A probe for a host that is due one, if its offers allow."""
        cost = replace(_COST, gpus=host.size.gpus if host.isolated else 0)
        if (cost + self._context.settings.executor) - host.offered != NOTHING:
            self._cluster.stop_awaiting_probe(host)  # Or jobs that do fit would wait for it.
            return None
        task = host.new_task(f"{PREFIX}{self._context.random.getrandbits(64):016x}", 0, cost)
        self._cluster.take_from_offers(host, cost + self._context.settings.executor)
        self._running[task.id] = task
        self._cluster.start_probe(host)
        deadline = self._context.now + self._context.settings.start_timeout_s
        self._context.timers.set(task.id, deadline, partial(self._time_out, task.id))
        return ProbeAssignment(task)

    def update(self, event: TaskUpdated) -> None:
        ended = event.status in (*FINAL_PHASES, "dropped", "unreachable")
        if event.task_id not in self._running:
            if not ended:
                self._context.emit(KillTask(event.task_id, event.host_id))
        elif event.status == "dropped":
            self._probe_again(self._running.pop(event.task_id))
        elif ended:
            problem = event.failure.message if event.failure else "it did not finish"
            self._finish(self._running.pop(event.task_id), event.inventory, problem)

    def reconnect(self) -> None:
        """A launch may have been lost, and probing twice does no harm."""
        while self._running:
            self._probe_again(self._running.popitem()[1])

    def _time_out(self, task_id: str) -> None:
        if task := self._running.pop(task_id, None):
            self._context.emit(KillTask(task.id, task.host_id))
            self._finish(task, None, "its executor did not answer")

    def _probe_again(self, task: Task) -> None:
        if host := self._cluster.hosts.get(task.host_id):
            self._cluster.want_probe(host)
            self._context.replan_and_revive()

    def _finish(self, task: Task, inventory: Inventory | None, problem: str) -> None:
        self._context.timers.clear(task.id)
        self._context.replan_and_revive()
        if (host := self._cluster.hosts.get(task.host_id)) is None:
            return
        self._cluster.set_probe_problem(host, None if inventory else problem)
        if inventory is None:
            self._cluster.stop_awaiting_probe(host)  # Jobs' own executors will say what is wrong.
            self._context.timers.set(
                task.id, self._context.now + _RETRY_S, partial(self._probe_again, task)
            )
        elif inventory.denied_nodes and not host.isolated:
            self._cluster.mark_isolated(host)
            self._probe_again(task)
        else:
            self._cluster.set_inventory(host.id, inventory, host.isolated)
            self._context.emit(SaveInventory(host.id, inventory, host.isolated))
