"""Keep an executor a short while for its user's next task, which then starts in milliseconds."""

from collections.abc import Container, Iterable, Mapping
from functools import partial

from gangline.framework.core.actions import RetireExecutor
from gangline.framework.core.context import Context
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host, IdleExecutor
from gangline.framework.core.state.jobs import Job, Task

# An agent deletes a sandbox, with all its output, only after its executor has exited.
_MOST_TASKS = 100
# On one host. This many fit in the cpu and GiB that jobs' shares leave spare.
_MOST_IDLE = 8


class WarmExecutors:
    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self._tasks_run: dict[str, int] = {}
        """By executor id. Only those launched since this scheduler started can be reused."""

    def assign(self, host: Host, job: Job, task: Task) -> bool:
        """Give the task an idle executor if there is one. Returns whether there was."""
        idle = host.idle_executor_for(job, task.resources.memory_mib)
        if idle:
            self._cluster.remove_idle_executor(host, idle)
            self._context.timers.clear(("executor", idle))
            task.executor_id = idle
        self._tasks_run[task.executor_id] = self._tasks_run.get(task.executor_id, 0) + 1
        return idle is not None

    def release(self, host: Host, job: Job, task: Task, healthy: bool) -> None:
        idle_s, key = self._context.settings.executor_idle_s, task.executor_id
        if (
            healthy
            and host.active
            and idle_s
            and self._tasks_run.get(key, _MOST_TASKS) < _MOST_TASKS
        ):
            idle = IdleExecutor(job.executor_kind, task.resources.memory_mib)
            self._cluster.add_idle_executor(host, key, idle)
            retire = partial(self.retire, host, key)
            self._context.timers.set(("executor", key), self._context.now + idle_s, retire)
            if len(host.idle_executors) > _MOST_IDLE:
                self.retire(host, next(iter(host.idle_executors)))
        elif idle_s:
            self.retire(host, key)
        else:
            self._tasks_run.pop(key, None)

    def retire(self, host: Host, executor_id: str) -> None:
        """Tell it to exit. If the message is lost, it exits after its own idle timeout."""
        self.forget(host.id, executor_id)
        self._context.emit(RetireExecutor(executor_id, host.id))

    def retire_idle(self, host: Host) -> None:
        for executor_id in list(host.idle_executors):
            self.retire(host, executor_id)

    def retire_on_absent_hosts(self, active_ids: Container[str]) -> None:
        """An agent that is being drained takes no task again until every executor has exited."""
        for host in self._cluster.hosts.values():
            if host.idle_executors and host.id not in active_ids:
                self.retire_idle(host)

    def retire_forgotten(self, host_ids: Mapping[str, str], stray_host_ids: Iterable[str]) -> None:
        """ACLs may hide tasks from the master's list, so spare those that we know or suspect."""
        in_use = {task.executor_id for _, task in self._context.jobs.live_tasks.values()}
        with_strays = set(stray_host_ids)
        for executor_id, host_id in host_ids.items() if not self._context.jobs.restored else ():
            if executor_id not in in_use and host_id not in with_strays:
                self._context.emit(RetireExecutor(executor_id, host_id))

    def forget(self, host_id: str, executor_id: str) -> None:
        self._tasks_run.pop(executor_id, None)
        self._context.timers.clear(("executor", executor_id))
        if host := self._cluster.hosts.get(host_id):
            self._cluster.remove_idle_executor(host, executor_id)
