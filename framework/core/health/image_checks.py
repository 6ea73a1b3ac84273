"""Learn which hosts can run container images. Nothing is checked until a job with one waits."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gangline.framework.core.actions import ProbeOrCheck
from gangline.framework.core.context import Context
from gangline.framework.core.events import TaskUpdated
from gangline.framework.core.health.check_tasks import CheckTasks
from gangline.framework.core.state.backoff import backoff_s
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

_FIRST_RETRY_S, _LONGEST_RETRY_S = 5, 300
_NO_ANSWER = "its check was lost, timed out, or met an older Gangline; it is tried again soon"


class ImageChecks:
    """A host that fails is checked again after a growing pause. So is one where a launch failed."""

    def __init__(self, context: Context, cluster: Cluster, tasks: CheckTasks) -> None:
        self._context, self._cluster, self._tasks = context, cluster, tasks
        self._running: set[str] = set()
        self._failures: Counter[str] = Counter()
        """By host id, how many checks in a row have failed."""

    def launch(self) -> Iterator[ProbeOrCheck]:
        for host in self._cluster.offering():
            due = not host.images_checked and host.id not in self._running
            if due and (task := self._tasks.launch(host, partial(self._finish, host))):
                self._running.add(host.id)
                yield ProbeOrCheck(task, image_check=True)

    def attempt_ended(self, job: Job) -> None:
        attempt, failure = job.attempt, job.attempt.failure
        if job.demand.image and failure and failure.fault == "cluster" and not attempt.started_at:
            for name in attempt.failed_on:
                for host in self._cluster.named(name).values():
                    self._cluster.want_image_check(host)

    def _finish(self, host: Host, result: TaskUpdated | None) -> None:
        context = self._context
        self._running.remove(host.id)
        problem = (result.failure.message if result.failure else None) if result else _NO_ANSWER
        self._cluster.set_image_problem(host, problem)
        context.replan_and_revive()
        if problem is None:
            del self._failures[host.id]
            return
        pause_s = backoff_s(self._failures[host.id], _FIRST_RETRY_S, _LONGEST_RETRY_S)
        self._failures[host.id] += 1
        context.timers.set(("images", host.id), context.now + pause_s, partial(self._doubt, host))

    def _doubt(self, host: Host) -> None:
        self._cluster.want_image_check(host)
        self._context.replan_and_revive()
