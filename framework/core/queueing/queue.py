"""The pending jobs, in the order in which the planner considers them.

Jobs with the same demand, user and priority form a bucket, which is first come, first served. Only
the first job of each bucket is sorted, and buckets with the same demand can be skipped together. So
the time that a pass takes does not grow with the length of the queue.
"""

import bisect
import heapq
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from gangline.framework.core.context import Context
from gangline.framework.core.queueing.policy import Policy, SortKey
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job

# Sort keys are recomputed this rarely, so that it takes a small, fixed part of our time.
_STALE_S_PER_BUCKET = 0.002
_UNSORTED = SortKey(0, False, 0, 0)
_by_id, _by_sort_key = attrgetter("id"), attrgetter("sort_key")


@dataclass(slots=True, eq=False)
class _Bucket:
    first_since: float
    """Since when its first job has been first."""
    jobs: list[Job] = field(default_factory=list)
    sort_key: SortKey = _UNSORTED


class Queue:
    def __init__(self, context: Context, policy: Policy) -> None:
        self._context, self._policy = context, policy
        self._buckets: dict[Hashable, _Bucket] = {}
        self._groups: dict[Demand, list[_Bucket]] = {}
        self._image_buckets = 0
        self._sorted_at = 0.0
        self._skipped: set[Demand] = set()
        self._skipped_buckets: set[_Bucket] = set()

    def __bool__(self) -> bool:
        return bool(self._buckets)

    @property
    def has_image_jobs(self) -> bool:
        return self._image_buckets > 0

    def check_invariants(self, expected: Collection[Job]) -> None:
        """`expected` are the jobs that should be queued."""
        queued = [job.id for bucket in self._buckets.values() for job in bucket.jobs]
        assert sorted(queued) == sorted(map(_by_id, expected))
        assert self.has_image_jobs == any(job.demand.image for job in expected)
        for key, bucket in self._buckets.items():
            assert {_key(job) for job in bucket.jobs} == {key}
            assert bucket.jobs == sorted(bucket.jobs, key=_by_id)
            assert bucket.sort_key.job_id == bucket.jobs[0].id
            assert bucket in self._groups[bucket.jobs[0].demand.unsteered]
        assert sum(map(len, self._groups.values())) == len(self._buckets)
        assert all(
            group and group == sorted(group, key=_by_sort_key) for group in self._groups.values()
        )

    def add(self, job: Job) -> bool:
        """Ids set the order within a bucket, also after a requeue.

        Returns False if the bucket's first job could use any host that this one could.
        """
        bucket = self._buckets.get(_key(job))
        if bucket is None:
            bucket = self._buckets[_key(job)] = _Bucket(self._context.now)
            self._groups.setdefault(job.demand.unsteered, []).append(bucket)
            self._image_buckets += job.demand.image
        bisect.insort(bucket.jobs, job, key=_by_id)
        if bucket.jobs[0] is job:
            self._place(bucket, job.demand.unsteered)
        first = bucket.jobs[0]
        return first is job or first.demand.unsteered is not first.demand

    def discard(self, job: Job) -> None:
        bucket = self._buckets.get(_key(job))
        place = bisect.bisect_left(bucket.jobs, job.id, key=_by_id) if bucket else 0
        if bucket is None or bucket.jobs[place : place + 1] != [job]:
            return
        del bucket.jobs[place]
        if not bucket.jobs:
            del self._buckets[_key(job)]
            self._image_buckets -= job.demand.image
        if place == 0:
            bucket.first_since = self._context.now
            self._place(bucket, job.demand.unsteered)

    def walk(self) -> Iterator[tuple[Job, SortKey]]:
        """The jobs in order. At each, the caller may `discard` it or skip those like it."""
        if abs(self._context.now - self._sorted_at) >= _STALE_S_PER_BUCKET * len(self._buckets):
            self._sort_all()
        self._skipped, self._skipped_buckets = set(), set()
        passed: set[int] = set()
        heads = [(buckets[0].sort_key, buckets[0].jobs[0]) for buckets in self._groups.values()]
        heapq.heapify(heads)
        while heads:
            sort_key, job = heapq.heappop(heads)
            demand = job.demand.unsteered
            passed.add(job.id)
            yield job, sort_key
            if demand not in self._skipped and (following := self._next(demand, passed)):
                heapq.heappush(heads, following)

    def shift(self, step_s: float) -> None:
        self._sorted_at += step_s
        self._policy.forget_costs()
        for bucket in self._buckets.values():
            bucket.first_since += step_s

    def skip_demand(self, job: Job) -> None:
        self._skipped.add(job.demand.unsteered)

    def skip_bucket(self, job: Job) -> None:
        self._skipped_buckets.add(self._buckets[_key(job)])

    def _next(self, demand: Demand, passed: set[int]) -> tuple[SortKey, Job] | None:
        for bucket in self._groups.get(demand, ()):
            if bucket not in self._skipped_buckets:
                for job in bucket.jobs:
                    if job.id not in passed:
                        first = job is bucket.jobs[0]
                        return bucket.sort_key if first else self._policy.sort_key(
                            job, self._context.now
                        ), job
        return None

    def _place(self, bucket: _Bucket, demand: Demand) -> None:
        group = self._groups[demand]
        group.remove(bucket)
        if bucket.jobs:
            bucket.sort_key = self._policy.sort_key(bucket.jobs[0], bucket.first_since)
            bisect.insort(group, bucket, key=_by_sort_key)
        elif not group:
            del self._groups[demand]

    def _sort_all(self) -> None:
        self._sorted_at = self._context.now
        for group in self._groups.values():
            for bucket in group:
                bucket.sort_key = self._policy.sort_key(bucket.jobs[0], bucket.first_since)
            group.sort(key=_by_sort_key)


def _key(job: Job) -> Hashable:
    """A preempted job gets a bucket to itself, since the time that it has run changes its cost."""
    preempted = job.demand.preemptible and job.attempts
    return job.demand.unsteered, job.user, job.priority, job.id if preempted else None
