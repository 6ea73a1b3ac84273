"""The dashboard's lists of jobs: the store finds them, and the scheduler says why they wait."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services import job_views
from gangline.framework.services.job_lookup import JobLookup
from gangline.framework.services.tokens import Caller, is_owner_or_admin
from gangline.framework.store.database import Store
from gangline.framework.store.search import JobSearch, StateGroup
from gangline.protocol.api_types import State

__all__ = ["JobSearch", "JobSearchService", "StateGroup"]


@dataclass(frozen=True, kw_only=True)
class JobRow:
    id: int
    name: str
    user: str
    state: State
    gpus: int
    reason: str
    is_sweep: bool
    submitted_at: float
    ended_at: float | None
    waited_s: float
    ran_s: float | None


@dataclass(frozen=True, kw_only=True)
class JobPage:
    jobs: list[JobRow]
    has_more: bool


class JobSearchService:
    def __init__(self, loop: SchedulerLoop, store: Store) -> None:
        self._loop, self._store, self._lookup = loop, store, JobLookup(loop, store)

    def page(self, caller: Caller, wanted: JobSearch, sweep: int | None, places: range) -> JobPage:
        """The jobs at these places of the list."""
        wanted = replace(wanted, searched_by=None if caller.admin else caller.user)
        if sweep is not None:
            wanted = replace(wanted, members=self._lookup.read(sweep, lambda job, _: job.members))
        found = self._store.search(wanted, places.stop + 1)
        ids = found[places.start : places.stop]

        def in_memory(core: Scheduler) -> Iterator[JobRow | None]:
            for job in map(self._loop.job_in_memory, ids):
                yield _row(caller, job, core) if job else None

        rows = {row.id: row for row in self._loop.query_in_slices(in_memory)}
        rows |= {job.id: _row(caller, job, None) for job in self._store.jobs({*ids} - rows.keys())}
        jobs = [rows[key] for key in ids if key in rows]  # One may just have been pruned.
        return JobPage(jobs=jobs, has_more=len(found) > places.stop)


def _row(caller: Caller, job: Job, core: Scheduler | None) -> JobRow:
    sees_private = is_owner_or_admin(caller, job)
    waited_s, ran_s = waited_and_ran_s(job, job.ended_at or time.time())
    return JobRow(
        id=job.id,
        name=job_views.name(job, sees_private),
        user=job.user,
        state=job.state,
        gpus=job_views.gpus(job),
        reason=job_views.reason(job, core, sees_private),
        is_sweep=job.sweep is not None,
        submitted_at=job.submitted_at,
        ended_at=job.ended_at,
        waited_s=max(0, waited_s),
        ran_s=ran_s,
    )


def waited_and_ran_s(job: Job, until: float) -> tuple[float, float | None]:
    """Together they are the time since it was submitted, or since a user last retried it.

    Unlike `Job.waited_s`, which orders the queue, this counts the wait for other jobs too.
    """
    if job.sweep:  # It runs from its first launch, whichever members are retried.
        began_at = job.submitted_at
        runs_s = [until - each.at for each in job.timeline if each.what == "running"][:1]
    else:
        retries = (each.at for each in job.timeline if each.what == "retried")
        began_at = max(retries, default=job.submitted_at)
        runs_s = [(each.ended_at or until) - each.launched_at for each in job.current_attempts]
    return until - began_at - sum(runs_s), sum(runs_s) if runs_s else None
