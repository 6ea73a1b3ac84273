"""See to it that every stop ends.

1. KILL is repeated. The executor sends the ranks SIGTERM, and SIGKILL after the grace period.
2. If a task outlives that, its executor is shut down. The agent destroys the container, though only
   after waiting out the grace period once more.
3. If a task outlives that too, it is given up as lost. Its devices are withheld until it ends.
"""

from dataclasses import dataclass

from gangline.framework.core.actions import KillTask, Reconcile, RetireExecutor
from gangline.framework.core.context import Context
from gangline.framework.core.events import ALIVE, TaskUpdated
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Job, Task
from gangline.protocol.api_types import Cordon
from gangline.units import listed

_SHUT_DOWN_AFTER_S, _GIVE_UP_AFTER_S = 15, 30  # each on top of the grace period


@dataclass(slots=True)
class _Stop:
    grace_s: float
    step_began_at: float
    shutting_down: bool = False


class Stops:
    def __init__(self, context: Context, cluster: Cluster, cordons: Cordons) -> None:
        self._context, self._cluster, self._cordons = context, cluster, cordons
        self._stops: dict[int, _Stop] = {}
        """By job id."""
        self._given_up: dict[str, Task] = {}

    def advance(self, job: Job) -> list[Task]:
        """Send what is due to a stopping job's tasks. Returns those that are now given up."""
        context, grace_s = self._context, self._grace_s(job)
        stop = self._stops.setdefault(job.id, _Stop(grace_s, context.now))
        if grace_s < stop.grace_s:
            stop.grace_s, stop.step_began_at = grace_s, context.now
        live = job.attempt.live_tasks
        if context.now >= self._deadline(job, stop):
            hosts = listed([task.hostname for task in live], most=8)
            if stop.shutting_down:
                context.save(job, f"gave up waiting for its task on {hosts} to stop")
                for task in live:
                    self._withhold_devices(job, task)
                return live
            context.save(job, f"shutting down its executor on {hosts}, as the task has not stopped")
            stop.shutting_down, stop.step_began_at = True, context.now
        shortened_s = stop.grace_s if stop.grace_s < job.demand.grace_s else None
        for task in live:
            context.emit(KillTask(task.id, task.host_id, shortened_s))
            if stop.shutting_down:
                context.emit(RetireExecutor(task.executor_id, task.host_id))
        return []

    def is_shutting_down(self, job: Job) -> bool:
        return job.id in self._stops and self._stops[job.id].shutting_down

    def forget(self, job: Job) -> None:
        self._stops.pop(job.id, None)

    def reconnect(self) -> None:
        if self._given_up:
            self._context.emit(Reconcile(tuple(task.handle for task in self._given_up.values())))

    def update(self, event: TaskUpdated) -> None:
        """For a task that is not live. It may be one that was given up."""
        if event.status not in ALIVE and (task := self._given_up.pop(event.task_id, None)):
            for device in task.device_ids:
                self._cordons.lift(task.hostname, device, "stuck_task")

    def shift(self, step_s: float) -> None:
        for stop in self._stops.values():
            stop.step_began_at += step_s

    def _grace_s(self, job: Job) -> float:
        most_s = 0 if job.skip_grace else self._context.limits.max_grace_s
        return job.demand.grace_s if most_s is None else min(job.demand.grace_s, most_s)

    def _deadline(self, job: Job, stop: _Stop) -> float:
        if stop.shutting_down:
            return self._context.deadline(stop.step_began_at, stop.grace_s + _GIVE_UP_AFTER_S)
        ranks_may_run = job.attempt.ranks_may_have_run
        grace_s = stop.grace_s if ranks_may_run else 0
        return self._context.deadline(stop.step_began_at, grace_s + _SHUT_DOWN_AFTER_S)

    def _withhold_devices(self, job: Job, task: Task) -> None:
        """Under the isolator Mesos picks the devices, and withholds these by itself."""
        if task.unreachable_at is None and not self._cluster.hosts[task.host_id].isolated:
            self._given_up[task.id] = task
            reason = f"a task of job {job.id} has not stopped, and may still be using it"
            for device in task.device_ids:
                self._cordons.impose(
                    Cordon(host=task.hostname, device=device, reason=reason, cause="stuck_task")
                )
