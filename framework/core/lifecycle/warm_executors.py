"""Keep an executor a short while for its user's next task, which then starts in milliseconds."""

from functools import partial

from gangline.framework.core.actions import RetireExecutor
from gangline.framework.core.context import Context
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job, Task

_MOST_TASKS = 100  # An agent collects a sandbox, and the output in it, only after its executor.


class WarmExecutors:
    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self._tasks_run: dict[str, int] = {}
        """For those launched since we started, whose ExecutorInfo the backend can repeat."""

    def assign(self, host: Host, job: Job, task: Task) -> bool:
        """Give the task an idle executor if there is one. Returns whether there was."""
        idle = host.idle_executor_for(job)
        if idle:
            del host.idle_executors[idle]
            self._context.timers.clear(("executor", idle))
            task.executor_id = idle
        self._tasks_run[task.executor_id] = self._tasks_run.get(task.executor_id, 0) + 1
        return idle is not None

    def release(self, host: Host, job: Job, task: Task, healthy: bool) -> None:
        idle_s, key = self._context.settings.executor_idle_s, task.executor_id
        if healthy and idle_s and self._tasks_run.get(key, _MOST_TASKS) < _MOST_TASKS:
            host.idle_executors[key] = job.executor_kind
            retire = partial(self.retire, host, key)
            self._context.timers.set(("executor", key), self._context.now + idle_s, retire)
        elif idle_s:
            self.retire(host, key)
        else:
            self._tasks_run.pop(key, None)

    def retire(self, host: Host, executor_id: str) -> None:
        """One that does not hear of it leaves by itself."""
        self.forget(host.id, executor_id)
        self._context.emit(RetireExecutor(executor_id, host.id))

    def retire_idle(self) -> None:
        """After a break in the subscription, we cannot know which of them still live."""
        for host in self._cluster.hosts.values():
            for executor_id in list(host.idle_executors):
                self.retire(host, executor_id)

    def forget(self, host_id: str, executor_id: str) -> None:
        self._tasks_run.pop(executor_id, None)
        self._context.timers.clear(("executor", executor_id))
        if host := self._cluster.hosts.get(host_id):
            host.idle_executors.pop(executor_id, None)
