"""By when an attempt must end, and by when each of its tasks must next be heard from."""

from collections.abc import Iterator
from typing import NamedTuple

from gangline.framework.core.context import Context
from gangline.framework.core.state.jobs import Job, Task
from gangline.protocol.executor_messages import Failure
from gangline.units import format_seconds


class Deadline(NamedTuple):
    at: float
    problem: str
    """What has gone wrong if it passes, up to the words for `limit_s`."""
    limit_s: float
    task: Task | None = None
    """None for the time limit of the whole attempt."""

    @property
    def failure(self) -> Failure:
        message = f"{self.problem} {format_seconds(self.limit_s)}"
        if self.task:
            return Failure(fault="cluster", message=message)
        return Failure(fault="job", message=message, exit_code=124)


class Deadlines:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._fetching_at: dict[int, float] = {}
        """By job id: when an executor last got further with the upload, or was pulling the image.

        The start timeout counts from then.
        """
        self._fetched_bytes: dict[int, int] = {}

    def of(self, job: Job) -> Iterator[Deadline]:
        """There are none without a master. Each is worked out only when it is asked for."""
        if self._context.connected_at is None:
            return
        if time_limit := self._time_limit(job):
            yield time_limit
        # Tasks that are ready and wait for a slower one are not the ones to blame.
        any_launched = any(task.phase == "launched" for task in job.attempt.tasks)
        for task in job.attempt.live_tasks:
            if deadline := self._of_task(job, task, "launched" if any_launched else "ready"):
                yield deadline

    def note_fetch(self, task_id: str, size: int) -> None:
        job, _ = self._context.jobs.live_tasks.get(task_id, (None, None))
        if job and size > self._fetched_bytes.get(job.id, 0):
            self._fetching_at[job.id], self._fetched_bytes[job.id] = self._context.now, size

    def note_pull(self, task_id: str, progress: str | None) -> None:
        """The executor itself gives up on a pull that stalls. The progress is not saved."""
        job, task = self._context.jobs.live_tasks.get(task_id, (None, None))
        if job and task and task.phase == "launched":
            self._fetching_at[job.id], task.pulling = self._context.now, progress

    def forget(self, job: Job) -> None:
        self._fetching_at.pop(job.id, None)
        self._fetched_bytes.pop(job.id, None)

    def shift(self, step_s: float) -> None:
        self._fetching_at = {job_id: at + step_s for job_id, at in self._fetching_at.items()}

    def _time_limit(self, job: Job) -> Deadline | None:
        context, attempt, limit_s = self._context, job.attempt, job.demand.time_limit_s
        if not (limit_s and attempt.started_at and attempt.live_tasks) or job.stopping:
            return None
        at = context.allow_for_absence(attempt.started_at, attempt.started_at + limit_s)
        return Deadline(at, "reached its --time-limit of", limit_s)

    def _of_task(self, job: Job, task: Task, slowest_phase: str) -> Deadline | None:
        settings = self._context.settings
        if task.unreachable_at is not None:
            since, limit_s = task.unreachable_at, settings.unreachable_grace_s
            problem = "unreachable for"
        elif task.phase == slowest_phase and not job.stopping:
            since = self._fetching_at.get(job.id, job.attempt.launched_at)
            limit_s = settings.start_timeout_s
            problem = "its executor did not start the ranks within"
        elif job.stall_timeout_s and task.heard_at and not job.stopping:
            since, limit_s = task.heard_at, max(job.stall_timeout_s, settings.unreachable_grace_s)
            problem = "its executor has sent nothing for"
        else:
            return None
        return Deadline(self._context.deadline(since, limit_s), problem, limit_s, task)
