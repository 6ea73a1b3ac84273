"""Learn each host's devices by running a small task there."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gangline.discovery import Inventory
from gangline.framework.core.actions import KillTask, ProbeOrCheck, RetireExecutor, SaveInventory
from gangline.framework.core.context import Context
from gangline.framework.core.events import TaskUpdated
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.state.backoff import backoff_s
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Task
from gangline.framework.core.state.resources import Resources
from gangline.protocol.executor_messages import FINAL_PHASES

PREFIX = "probe."
_LEAST = Resources(millicpus=100, memory_mib=384)
# Under CFS limits a tenth of a cpu makes drivers time out, and each OpenCL driver takes memory.
_MOST = Resources(millicpus=1000, memory_mib=1024)
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5, 300
_MOST_TIMEOUT_FACTOR = 4  # The default of 20 s, times this, is within the default start timeout.
_REPEAT_S = 3600
_AWAIT_OFFER_S = 10


class HostProbes:
    """A probe takes no GPU, so it can run beside any job.

    If it is denied the devices, the agent has Mesos's isolator. Then a second probe takes all of
    the agent's GPUs, once they are free.

    A probe that fails or finds a fault is tried again, after a growing pause and with more time for
    the drivers. A good one is repeated now and then, which keeps launches' cache on the host fresh.
    """

    def __init__(self, context: Context, cluster: Cluster, cordons: Cordons) -> None:
        self._context, self._cluster, self._cordons = context, cluster, cordons
        self._running: dict[str, Task] = {}
        self._failures: Counter[str] = Counter()
        """By host id, how many probes in a row have failed or found a fault."""
        self._awaiting_offers = False

    def launch(self) -> Iterator[ProbeOrCheck]:
        self._limit_wait_for_offers()
        for host in self._cluster.offering() if self._cluster.unprobed else ():
            if host.id in self._cluster.unprobed and (probe := self._launch_on(host)):
                yield probe

    def update(self, event: TaskUpdated) -> None:
        ended = event.status in (*FINAL_PHASES, "dropped", "unreachable")
        if event.task_id not in self._running:
            if not ended:
                self._context.emit(KillTask(event.task_id, event.host_id))
        elif event.status == "dropped":
            self._probe_again(self._running.pop(event.task_id))
        elif ended:
            problem = event.failure.message if event.failure else "it did not finish"
            if event.inventory:
                self._lift_cordons_of_emptied_devices(event)
            self._finish(self._running.pop(event.task_id), event.inventory, problem)

    def reconnect(self) -> None:
        """A launch may have been lost, and probing twice does no harm."""
        while self._running:
            self._probe_again(self._running.popitem()[1])

    def _launch_on(self, host: Host) -> ProbeOrCheck | None:
        """A probe for a host that is due one, if its offers allow."""
        executor = self._context.settings.executor
        gpus = Resources(gpus=host.size.gpus if host.isolated else 0)
        if not host.offered.covers(gpus + _LEAST + executor):
            self._cluster.stop_awaiting_probe(host)  # Or jobs that do fit would wait for it.
            return None
        cost = gpus + _MOST.at_most(host.offered - executor)
        task = host.new_task(f"{PREFIX}{self._context.random.getrandbits(64):016x}", 0, cost)
        self._cluster.take_from_offers(host, cost + executor)
        self._running[task.id] = task
        self._cluster.start_probe(host)
        deadline = self._context.now + self._context.settings.start_timeout_s
        self._context.set_deadline(task.id, deadline, partial(self._time_out, task.id))
        return ProbeOrCheck(task, min(1 + self._failures[host.id], _MOST_TIMEOUT_FACTOR))

    def _limit_wait_for_offers(self) -> None:
        """Under a quota a free host may get no offer. Jobs must not wait for its probe for ever."""
        if self._cluster.quota and self._cluster.unprobed and not self._awaiting_offers:
            self._awaiting_offers = True
            at = self._context.now + _AWAIT_OFFER_S
            self._context.timers.set("probe offers", at, self._stop_awaiting_offers)

    def _lift_cordons_of_emptied_devices(self, event: TaskUpdated) -> None:
        """A probe sets no such cordon, because the memory that it finds in use may be our jobs'."""
        if host := self._cluster.hosts.get(event.host_id):
            for device in self._cluster.filled_devices(host):
                if not (device in event.filled_devices if device else event.filled_devices):
                    self._cordons.lift(host.name, device)

    def _stop_awaiting_offers(self) -> None:
        self._awaiting_offers = False
        for host in self._cluster.unprobed.values():
            self._cluster.stop_awaiting_probe(host)

    def _time_out(self, task_id: str) -> None:
        if task := self._running.pop(task_id, None):
            self._context.emit(KillTask(task.id, task.host_id))
            self._context.emit(RetireExecutor(task.executor_id, task.host_id))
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
        self._cluster.set_probe_problem(host, None if inventory else self._explained(problem))
        if inventory is None:
            self._cluster.stop_awaiting_probe(host)  # Jobs' own executors will say what is wrong.
        elif inventory.denied_nodes and not host.isolated:
            self._cluster.mark_isolated(host)
            self._probe_again(task)
            return
        else:
            self._cluster.set_inventory(host.id, inventory, host.isolated)
            self._context.emit(SaveInventory(host.id, inventory, host.isolated))
        if inventory is None or host.has_faults or self._cluster.filled_devices(host):
            pause_s = backoff_s(self._failures[host.id], _FIRST_RETRY_S, _LONGEST_RETRY_S)
            self._failures[host.id] += 1
        else:
            pause_s = _REPEAT_S
            del self._failures[host.id]
        again = partial(self._probe_again, task)
        self._context.timers.set(("probe", host.id), self._context.now + pause_s, again)

    def _explained(self, problem: str) -> str:
        user = self._context.settings.probe_user
        if user and f"user {user}" in problem:
            return f"{problem} (probes run as {user}, unless `serve --probe-user` names another)"
        return problem
