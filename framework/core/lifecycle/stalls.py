"""Stop a gang of which no rank has printed for its `--stall-timeout`, and keep its stacks.

Executors report every few seconds how long each rank has been silent. Only their word counts, so
neither lost reports nor an absent scheduler can make a gang look stalled.
"""

from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.lifecycle.stack_requests import StackRequests
from gangline.framework.core.state.jobs import Attempt, Job
from gangline.framework.core.state.stack_groups import odd_ranks
from gangline.protocol.api_types import JobStacks
from gangline.protocol.executor_messages import Failure, RankStatus
from gangline.units import format_seconds


class Stalls:
    def __init__(self, context: Context, attempts: Attempts, stacks: StackRequests) -> None:
        self._context, self._attempts, self._stacks = context, attempts, stacks

    def note(self, task_id: str, statuses: tuple[RankStatus, ...]) -> None:
        """This is not saved by itself, because a newer report is always on its way."""
        if not statuses or task_id not in self._context.jobs.live_tasks:
            return
        job, task = self._context.jobs.live_tasks[task_id]
        task.rank_statuses, task.heard_at = statuses, self._context.now
        if self._is_stalled(job) and (request_id := job.attempt.tasks[0].id) not in self._stacks:
            self._stacks.begin(request_id, job.attempt, partial(self._stop, job, job.attempt))

    def _is_stalled(self, job: Job) -> bool:
        timeout_s, attempt = job.stall_timeout_s, job.attempt
        # A status update that has waited for us may tell of a silence that is long over.
        if not timeout_s or job.state != "running" or job.stopping or self._context.catching_up:
            return False
        printed_at, heard_at = 0.0, self._context.now
        for task in attempt.command_tasks:
            if task.heard_at is None:
                return False
            silent_s = min(status.silent_s for status in task.rank_statuses)
            printed_at = max(printed_at, task.heard_at - silent_s)
            if task.phase != "ended":
                heard_at = min(heard_at, task.heard_at)
            if heard_at - printed_at < timeout_s:
                return False
        return True

    def _stop(self, job: Job, attempt: Attempt, stacks: JobStacks) -> None:
        if job.attempt is not attempt or not self._is_stalled(job):
            return
        # A step numbers its ranks anew, so those say nothing of the hosts.
        attempt.stacks, odd = stacks, set(() if attempt.script else odd_ranks(stacks))
        attempt.failed_on = tuple(
            task.hostname for task, ranks in attempt.ranks_by_task() if odd.intersection(ranks)
        )
        message = f"stalled: no rank printed for {format_seconds(job.stall_timeout_s or 0)}"
        self._attempts.stop(job, Failure(fault="job", message=message, exit_code=124))
