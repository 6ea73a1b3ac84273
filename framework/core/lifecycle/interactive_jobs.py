"""End an interactive gang whose other ranks outlast rank 0.

Rank 0's executor notices a client that has gone, but only while rank 0 runs.
"""

from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.state.jobs import Job
from gangline.protocol.executor_messages import Failure, RankStatus
from gangline.units import format_seconds


class InteractiveJobs:
    def __init__(self, context: Context, attempts: Attempts) -> None:
        self._context, self._attempts = context, attempts
        self._without_rank_0: set[int] = set()

    def note(self, task_id: str, statuses: tuple[RankStatus, ...]) -> None:
        context = self._context
        job, _ = context.jobs.live_tasks.get(task_id, (None, None))
        if not job or not job.interactive or job.id in self._without_rank_0:
            return
        # After a restart, the first task may be long over.
        if job.attempt.tasks[0].succeeded or any(
            each.rank == 0 and each.exit_code == 0 for each in statuses
        ):
            self._without_rank_0.add(job.id)
            at = context.now + context.settings.detach_timeout_s
            context.set_deadline(("without rank 0", job.id), at, partial(self._stop, job))

    def _stop(self, job: Job) -> None:
        self._without_rank_0.remove(job.id)
        if job.state == "running" and not job.stopping:
            timeout = format_seconds(self._context.settings.detach_timeout_s)
            problem = f"it is interactive, and its other ranks outlasted rank 0 by {timeout}"
            self._attempts.stop(job, Failure(fault="job", message=problem, exit_code=124))
