"""Find a job: in the scheduler while it is unfinished, and in the store after that."""

from collections.abc import Callable
from typing import TypeVar

from gangline.errors import ForbiddenError, InvalidRequestError
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services.tokens import Caller, is_owner_or_admin
from gangline.framework.store.database import Store

_T = TypeVar("_T")


class JobLookup:
    def __init__(self, loop: SchedulerLoop, store: Store) -> None:
        self._loop, self._store = loop, store

    def read(self, job_id: int, look: Callable[[Job, Scheduler | None], _T]) -> _T:
        """Return what `look` makes of a job. It must not keep or return the job.

        For a job in the scheduler, `look` runs on the scheduler's thread. For a job in the store it
        runs on this thread and is given no scheduler, so that scheduling never waits for the disk.
        """

        def in_memory(core: Scheduler) -> list[_T]:
            job = self._loop.job_in_memory(job_id)
            return [look(job, core)] if job else []

        if found := self._loop.query(in_memory):
            return found[0]
        return look(self._stored(job_id), None)

    def for_command(
        self, job_id: int, choose: Callable[[Job, Scheduler], _T]
    ) -> Callable[[Scheduler], _T]:
        """Bind a command to its job. `choose` must refuse a job that has finished."""
        stored = self._stored(job_id)

        def run(core: Scheduler) -> _T:
            job = self._loop.job_in_memory(job_id)
            if not (job or stored.finished):
                raise InvalidRequestError(f"job {job_id} is not running")
            return choose(job or stored, core)

        return run

    def check_access(self, caller: Caller, job_id: int) -> str:
        """Return the job's user. Raises unless the caller is that user or an admin."""
        return self.read(job_id, lambda job, _: owned(caller, job).user)

    def _stored(self, job_id: int) -> Job:
        if job := self._store.job(job_id):
            return job
        raise self._store.not_found(job_id)


def owned(caller: Caller, job: Job) -> Job:
    if not is_owner_or_admin(caller, job):
        raise ForbiddenError(f"job {job.id} belongs to {job.user}")
    return job


def enterable(caller: Caller, job: Job, what: str) -> Job:
    """Only a job's user may reach into its processes. An admin could otherwise act as them."""
    if job.user != caller.user:
        raise ForbiddenError(f"job {job.id} belongs to {job.user}, and only that user can {what}")
    return job
