"""New jobs on their way into the store and then the core, and the bounds on how many may wait."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from gangline.errors import ForbiddenError, UnavailableError
from gangline.framework.core.events import Event, JobSubmitted
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.commits import Commits
from gangline.framework.runtime.slices import Slices
from gangline.framework.runtime.timeline_log import log_timeline
from gangline.framework.store.database import Store, Submission
from gangline.protocol.api_types import State
from gangline.units import counted


@dataclass(frozen=True)
class _Stored:
    job: Job
    new: list[Job]
    """The job and its members, or none if the submission repeats an earlier one."""
    ended: dict[int, State]
    """The jobs in its `after` that had finished when it was stored."""


class Submissions:
    """Scheduler thread only. Submissions that arrive together are stored in one transaction."""

    def __init__(
        self,
        core: Scheduler,
        handle: Callable[[Event], None],
        store: Store,
        commits: Commits,
        slices: Slices,
        max_queue: int,
    ) -> None:
        self._core, self._handle, self._store = core, handle, store
        self._commits, self._slices, self._max_queue = commits, slices, max_queue
        self._waiting: list[tuple[Submission, Future[list[int]]]] = []
        self._on_their_way: Counter[str] = Counter()
        """By user, the jobs that have been accepted and that the core does not have yet."""

    def check_bounds(self, user: str, more: int) -> None:
        """Raise unless this many more unfinished jobs are allowed."""
        bound = self._core.limits.bounds_for(user).queued_jobs
        own = len(self._core.unfinished_jobs_of(user)) + self._on_their_way[user]
        if own + more > bound:
            raise ForbiddenError(
                f"{user} has {counted(own, 'unfinished job')}, and {more} more would pass the "
                f"limit of {bound} (queued_jobs_per_user); wait for some to end, or cancel some"
            )
        if len(self._core.unfinished_jobs()) + self._on_their_way.total() + more > self._max_queue:
            raise UnavailableError(f"the queue is at its limit of {self._max_queue} jobs")

    def add(self, submission: Submission, admitted: Future[list[int]]) -> None:
        """`admitted` gets the job's id once the job is in the store and in the core."""
        try:
            self.check_bounds(submission.job.user, _size(submission))
        except (ForbiddenError, UnavailableError) as error:
            admitted.set_exception(error)
        else:
            self._on_their_way[submission.job.user] += _size(submission)
            self._waiting.append((submission, admitted))

    def join_next_commit(self) -> None:
        if batch := self._waiting:
            self._waiting = []
            submissions = [submission for submission, _ in batch]
            self._commits.request(partial(self._write, submissions), partial(self._admit, batch))

    def _write(self, submissions: list[Submission]) -> list[_Stored]:
        """Writer thread only."""
        ended = [
            final_states(self._store.jobs(each.job.after)) if each.job.after else {}
            for each in submissions
        ]
        added = self._store.add_jobs(submissions)
        return [_Stored(job, new, states) for (job, new), states in zip(added, ended, strict=True)]

    def _admit(
        self, batch: list[tuple[Submission, Future[list[int]]]], outcome: Future[list[_Stored]]
    ) -> None:
        for place, (submission, admitted) in enumerate(batch):
            self._on_their_way[submission.job.user] -= _size(submission)
            if error := outcome.exception():
                admitted.set_exception(error)
            else:
                self._slices.add(self._tell_core(outcome.result()[place]), admitted)

    def _tell_core(self, stored: _Stored) -> Iterator[int | None]:
        job = stored.job
        self._on_their_way[job.user] += len(stored.new)
        if stored.new:
            log_timeline(job, since=0)
        # Jobs in its `after` may have finished, or been retried, since the store was read.
        ended = stored.ended | final_states(map(self._commits.unsaved_job, job.after))
        ended = {key: state for key, state in ended.items() if not self._core.unfinished_job(key)}
        for each in stored.new:
            self._on_their_way[job.user] -= 1
            self._handle(JobSubmitted(each, ended=ended if each.after else {}))
            yield None
        yield job.id


def final_states(jobs: Iterable[Job | None]) -> dict[int, State]:
    return {job.id: job.state for job in jobs if job and job.finished}


def _size(submission: Submission) -> int:
    return 1 + len(submission.job.members)
