"""The pending jobs, in the order in which the planner considers them.

The order within a bucket never changes. Only the first job of each is sorted by its due date.
"""

from collections.abc import Collection, Container, Mapping
from functools import reduce

from gangline.framework.core.context import Context
from gangline.framework.core.queueing.buckets import Bucket, BucketKey, Entry, Shape
from gangline.framework.core.queueing.policy import Claim, Policy, SortKey
from gangline.framework.core.queueing.walk import Walk
from gangline.framework.core.state.demand import Demand, Needs
from gangline.framework.core.state.jobs import Job

# Beyond a few buckets, all are sorted only this rarely, so that it takes a fixed part of our time.
_FEW_BUCKETS, _STALE_S_PER_BUCKET = 32, 0.002
_CHEAPER_BUCKETS, _MOST_COMPARED = 6, 32


class Queue:
    def __init__(self, context: Context, policy: Policy) -> None:
        self._context, self._policy = context, policy
        self._shapes: dict[Demand, Shape] = {}
        self._buckets: dict[BucketKey, Bucket] = {}
        self._entries: dict[int, Entry] = {}
        self._bucket_of: dict[int, Bucket] = {}
        self._misplaced: dict[Bucket, None] = {}
        """They are moved before the next walk, so that a walk's lists stay as they are."""
        self._image_jobs = 0
        self._sorted_at: float | None = None

    def __bool__(self) -> bool:
        return bool(self._entries)

    @property
    def has_image_jobs(self) -> bool:
        return self._image_jobs > 0

    def check_invariants(self, expected: Collection[Job]) -> None:
        """`expected` are the jobs that should be queued."""
        assert self._entries.keys() == self._bucket_of.keys() == {job.id for job in expected}
        assert self._image_jobs == sum(job.demand.image for job in expected)
        assert sum(len(bucket.entries) for bucket in self._buckets.values()) == len(expected)
        for bucket in self._buckets.values():
            positions = [entry.position for entry in bucket.entries]
            assert positions == sorted(positions) != []
            assert bucket in self._misplaced or bucket in bucket.shape.buckets
            for entry in bucket.entries:
                assert self._entries[entry.job.id] is entry
                assert self._bucket_of[entry.job.id] is bucket
                assert self._shapes[entry.job.demand.shape] is bucket.shape
                assert entry.needs.covers(bucket.least_needs)
        for demand, shape in self._shapes.items():
            needs = [job.demand.needs for job in expected if job.demand.shape == demand]
            assert shape.least_needs == reduce(Needs.at_most, needs)

    def add(self, job: Job) -> bool:
        """Returns False if one of its user's jobs ahead of it could use any host that it could."""
        # Only a preemptible job is known to resume. Any other keeps its place when it is requeued.
        claim = Claim.of(job, job.ran_s if job.demand.preemptible else 0)
        entry = self._entries[job.id] = Entry((claim.since, job.id), claim, job.demand.needs, job)
        bucket = self._bucket_of[job.id] = self._bucket_for(entry)
        place = bucket.place_of(entry.position)
        bucket.entries.insert(place, entry)
        bucket.shape.add(entry.needs)
        self._count(job, 1)
        if place == 0:
            self._mark_misplaced(bucket)
        return not self._is_behind_lesser_job(bucket, entry)

    def discard(self, job: Job) -> None:
        if job.id not in self._entries:
            return
        bucket, entry = self._bucket_of.pop(job.id), self._entries.pop(job.id)
        place = bucket.place_of(entry.position)
        del bucket.entries[place]
        bucket.shape.remove(entry.needs)
        self._count(job, -1)
        if place == 0:
            bucket.first_since = self._context.now
            self._mark_misplaced(bucket)
        if not bucket.entries:
            del self._buckets[bucket.key]
        if not bucket.shape:
            del self._shapes[job.demand.shape]

    def walk(
        self, users: Container[str] | None = None, groups: Mapping[str, str] | None = None
    ) -> Walk:
        """Through all jobs, or only these users'. An earlier walk must not go on after this."""
        for bucket in self._misplaced:
            first = self._sort_key(bucket, bucket.entries[0]) if bucket.entries else None
            bucket.shape.place(bucket, first)
        self._misplaced.clear()
        stale_s = _STALE_S_PER_BUCKET * (len(self._buckets) - _FEW_BUCKETS)
        if self._sorted_at is None or self._context.now - self._sorted_at >= stale_s:
            self._sort_all()
        return Walk(
            self._shapes.values(), self._sort_key, self._mark_misplaced, users, groups or {}
        )

    def sort_anew(self) -> None:
        self._sorted_at = None
        self._policy.forget_victims()

    def shift(self, step_s: float) -> None:
        self.sort_anew()
        for bucket in self._buckets.values():
            bucket.first_since += step_s
            for old in bucket.entries:
                claim = Claim(old.claim.since + step_s, old.claim.doublings)
                self._entries[old.job.id] = Entry(
                    (claim.since, old.job.id), claim, old.needs, old.job
                )
            moved = (self._entries[old.job.id] for old in bucket.entries)
            bucket.entries = sorted(moved, key=lambda entry: entry.position)

    def _bucket_for(self, entry: Entry) -> Bucket:
        job, demand = entry.job, entry.job.demand.shape
        if (shape := self._shapes.get(demand)) is None:
            shape = self._shapes[demand] = Shape()
        key = (shape, job.user, job.priority, round(entry.claim.doublings))
        if (bucket := self._buckets.get(key)) is None:
            bucket = self._buckets[key] = Bucket(
                shape, job.user, key, self._context.now, entry.needs
            )
        elif not entry.needs.covers(bucket.least_needs):
            bucket.least_needs = bucket.least_needs.at_most(entry.needs)
        return bucket

    def _is_behind_lesser_job(self, bucket: Bucket, entry: Entry) -> bool:
        """Only the first jobs of its bucket are compared, and those of the user's cheaper ones."""
        shape, user, priority, cost = bucket.key
        for cheaper in range(cost, cost - _CHEAPER_BUCKETS, -1):
            other = self._buckets.get((shape, user, priority, cheaper))
            for ahead in other.entries[:_MOST_COMPARED] if other else ():
                if entry.needs.covers(ahead.needs) and ahead.position < entry.position:
                    demand = ahead.job.demand
                    if demand.unsteered is demand:
                        return True
        return False

    def _count(self, job: Job, more: int) -> None:
        self._image_jobs += more * job.demand.image
        self._policy.accounts.count_queued(job.user, more)

    def _mark_misplaced(self, bucket: Bucket) -> None:
        self._misplaced[bucket] = None

    def _sort_key(self, bucket: Bucket, entry: Entry) -> SortKey:
        first_since = bucket.first_since if entry is bucket.entries[0] else self._context.now
        return self._policy.sort_key(entry.job, entry.claim, first_since)

    def _sort_all(self) -> None:
        self._sorted_at = self._context.now
        self._policy.adapt()
        for bucket in self._buckets.values():
            bucket.sort_key = self._sort_key(bucket, bucket.entries[0])
        for shape in self._shapes.values():
            shape.sort()
