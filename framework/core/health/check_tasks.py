"""Small tasks that check something on a host. They take no GPU, so they run beside any job."""

from collections.abc import Callable
from functools import partial

from gangline.framework.core.actions import KillTask, RetireExecutor
from gangline.framework.core.context import Context
from gangline.framework.core.events import ALIVE, TaskUpdated
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Task
from gangline.framework.core.state.resources import Resources

PREFIX = "check."
_COST = Resources(millicpus=100, memory_mib=384)

Done = Callable[[TaskUpdated | None], None]
"""Gets the task's final update, or None if the task did not get to make its check."""


class CheckTasks:
    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self._running: dict[str, tuple[Task, Done]] = {}

    def launch(self, host: Host, done: Done) -> Task | None:
        """Take a task from the host's offers, if they have room for one."""
        context, cost = self._context, _COST + self._context.settings.executor
        if not host.offered.covers(cost):
            return None
        self._cluster.take_from_offers(host, cost)
        task = host.new_task(f"{PREFIX}{context.random.getrandbits(64):016x}", 0, _COST)
        self._running[task.id] = (task, done)
        deadline = context.now + context.settings.start_timeout_s
        context.set_deadline(task.id, deadline, partial(self._time_out, task.id))
        return task

    def update(self, event: TaskUpdated) -> None:
        if event.task_id not in self._running:
            if event.status in ALIVE:
                self._context.emit(KillTask(event.task_id, event.host_id))
        elif event.status not in ALIVE:
            self._context.timers.clear(event.task_id)
            _, done = self._running.pop(event.task_id)
            # An executor that is too old to know the check answers with an inventory.
            done(event if event.status in ("finished", "failed") and not event.inventory else None)

    def _time_out(self, task_id: str) -> None:
        task, done = self._running.pop(task_id)
        self._context.emit(RetireExecutor(task.executor_id, task.host_id))
        done(None)
