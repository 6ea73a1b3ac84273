"""List jobs: the unfinished ones from the scheduler, and the finished ones from the store."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services.job_views import present
from gangline.framework.services.tokens import Caller, owns
from gangline.framework.store.database import Store
from gangline.framework.store.job_filter import JobFilter
from gangline.protocol.api_types import FINAL_STATES, JobView

_PAGE = 1000  # Records are far larger than their views, so only this many are in memory at once.


def list_jobs(
    loop: SchedulerLoop, store: Store, caller: Caller, limit: int, wanted: JobFilter
) -> list[JobView]:
    """The oldest `limit` unfinished jobs and the newest `limit` finished ones, sorted by id."""

    def in_memory(core: Scheduler) -> Iterator[JobView | None]:
        just_ended = [job for job in loop.unsaved_jobs() if job.finished]
        for jobs in (unfinished_candidates(core, wanted), just_ended[::-1]):
            shown = 0
            for job in jobs:
                if not wanted.admits(job):
                    yield None
                    continue
                yield present(job, core, owns(caller, job))
                if (shown := shown + 1) == limit:
                    break

    current = {view.id: view for view in loop.query_in_slices(in_memory)}
    stored = {j.id: present(j, None, owns(caller, j)) for j in _finished(store, limit, wanted)}
    views = stored | current
    finished = sorted(key for key, view in views.items() if view.state in FINAL_STATES)
    return [views[key] for key in sorted(views.keys() - finished[:-limit])]


def unfinished_candidates(core: Scheduler, wanted: JobFilter) -> Iterable[Job]:
    """The jobs that the filter might admit, found through the narrowest index that it allows."""
    if wanted.state in FINAL_STATES:
        return []
    if wanted.ids is not None:
        return list(filter(None, map(core.unfinished_job, wanted.ids)))
    if wanted.user is not None:
        return list(core.unfinished_jobs_of(wanted.user))
    if wanted.state in ("starting", "running"):
        return sorted(core.launched_jobs(), key=lambda job: job.id)
    return _all_unfinished(core)


def _all_unfinished(core: Scheduler) -> Iterator[Job]:
    """As of now, less those that end meanwhile. The collector would walk a list of them all."""
    ids = array("q", core.unfinished_job_ids())
    return filter(None, map(core.unfinished_job, ids))


def _finished(store: Store, limit: int, wanted: JobFilter) -> Iterator[Job]:
    while limit and (page := store.finished_jobs(min(limit, _PAGE), wanted)):
        yield from page
        first = wanted.ids.start if wanted.ids else 1
        if len(page) < _PAGE or page[-1].id == first:
            return
        limit, wanted = limit - len(page), replace(wanted, ids=range(first, page[-1].id))
