"""List jobs: the unfinished ones from the scheduler, and the finished ones from the store.

Each view is turned into JSON at once, which is small and gives the garbage collector nothing to do.
"""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence

from cachetools import LRUCache

from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services.job_views import present
from gangline.framework.services.tokens import Caller, is_owner_or_admin
from gangline.framework.store.database import Store
from gangline.framework.store.job_filter import JobFilter
from gangline.framework.store.listing import Ending
from gangline.protocol import codec
from gangline.protocol.api_types import FINAL_STATES

_PAGE = 200  # Records are far larger than their views, so only this many are in memory at once.
_CACHE_BYTES = 32 << 20
_USUALLY_ENOUGH = 2000


class JobListing:
    """Thread-safe. Everyone lists much the same finished jobs, so their views are cached."""

    def __init__(self, loop: SchedulerLoop, store: Store) -> None:
        self._loop, self._store = loop, store
        self._cache = LRUCache[tuple[Ending, bool], bytes](_CACHE_BYTES, getsizeof=len)
        self._cache_lock = threading.Lock()

    def as_json(self, caller: Caller, limit: int, wanted: JobFilter) -> bytes:
        """A `JobList` of the oldest `limit` unfinished jobs and the newest `limit` finished."""
        unfinished: dict[int, bytes] = {}
        just_ended: dict[int, bytes] = {}

        def in_memory(core: Scheduler) -> Iterator[None]:
            unsaved = [job for job in self._loop.unsaved_jobs() if job.finished]
            for jobs in (unfinished_candidates(core, wanted), unsaved[::-1]):
                shown = 0
                for job in jobs:
                    if wanted.admits(job):
                        views = just_ended if job.finished else unfinished
                        views[job.id] = codec.encode_answer(
                            present(job, core, is_owner_or_admin(caller, job))
                        )
                        if (shown := shown + 1) == limit:
                            break
                    yield None

        self._loop.query_in_slices(in_memory)
        finished = self._stored_views(caller, self._store.endings(limit, wanted)) | just_ended
        newest = sorted(finished.keys() - unfinished.keys())[-limit:]
        views = {key: finished[key] for key in newest} | unfinished
        return b'{"jobs":[%b]}' % b",".join(views[key] for key in sorted(views))

    def _stored_views(self, caller: Caller, endings: Sequence[Ending]) -> dict[int, bytes]:
        views: dict[int, bytes] = {}
        for first in range(0, len(endings), _PAGE):
            page = endings[first : first + _PAGE]
            keys = {each.job_id: (each, is_owner_or_admin(caller, each)) for each in page}
            with self._cache_lock:
                cached = {n: view for n, key in keys.items() if (view := self._cache.get(key))}
            views |= cached
            for job in self._store.jobs(keys.keys() - cached) if len(cached) < len(page) else ():
                view = views[job.id] = codec.encode_answer(
                    present(job, None, is_owner_or_admin(caller, job))
                )
                if job.finished and len(view) <= _CACHE_BYTES:  # It may just have been retried.
                    with self._cache_lock:
                        self._cache[keys[job.id]] = view
        return views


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
    """Jobs may come and go between two of these. Most listings need only the first few."""
    first = dict.fromkeys(itertools.islice(core.unfinished_job_ids(), _USUALLY_ENOUGH))
    yield from filter(None, map(core.unfinished_job, first))
    rest = (key for key in tuple(core.unfinished_job_ids()) if key not in first)
    yield from filter(None, map(core.unfinished_job, rest))
