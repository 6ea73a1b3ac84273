"""Go through the queue in order, touching only the jobs that may be able to start."""

import heapq
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import reduce

from gangline.framework.core.queueing.buckets import Bucket, Entry, Shape
from gangline.framework.core.queueing.policy import SortKey
from gangline.framework.core.state.demand import Needs
from gangline.framework.core.state.jobs import Job

_Position = tuple[float, int]
_START: _Position = (-math.inf, 0)
_Cursor = tuple[SortKey, Bucket, _Position, Iterator[Bucket] | None]
"""At a bucket that has not been entered yet, it also has the shape's later buckets."""


class Walk:
    """Merges the buckets. At each job, the caller may discard it from the queue, or skip others.

    Every launch changes some sort keys, so each is worked out again when its turn comes.
    """

    def __init__(
        self,
        shapes: Iterable[Shape],
        sort_key: Callable[[Bucket, Entry], SortKey],
        misplaced: Callable[[Bucket], None],
        users: Container[str] | None,
        groups: Mapping[str, str],
    ) -> None:
        """`groups` has the team of each user whose team has reserved hosts.

        What is ruled out for one of those teams is not ruled out for another.
        """
        self._groups = groups
        self._sort_key, self._misplaced, self._users = sort_key, misplaced, users
        self._cursors: list[_Cursor] = []
        self._ruled_out: dict[tuple[Shape, str | None], list[Needs]] = {}
        self._skipped: set[Shape | tuple[Shape, str]] = set()
        self._bucket: Bucket
        for shape in shapes:
            self._add_next(iter(shape.buckets))

    def __iter__(self) -> Iterator[tuple[Job, SortKey]]:
        cursors = self._cursors
        while cursors:
            _, bucket, position, later_buckets = heapq.heappop(cursors)
            if bucket.shape in self._skipped:
                continue
            if later_buckets:
                self._add_next(later_buckets)
            if (entry := self._next_entry(bucket, position)) is None:
                continue
            sort_key = self._sort_key(bucket, entry)
            if cursors and cursors[0][0] < sort_key:
                if later_buckets and entry is bucket.entries[0]:
                    self._misplaced(bucket)
                heapq.heappush(cursors, (sort_key, bucket, entry.position, None))
                continue
            self._bucket = bucket
            yield entry.job, sort_key
            if bucket.shape not in self._skipped:
                since, job_id = entry.position
                heapq.heappush(cursors, (sort_key, bucket, (since, job_id + 1), None))

    @property
    def least_needs(self) -> Needs:
        """Among the jobs of the current one's shape, which must still be queued."""
        return self._bucket.shape.least_needs

    def rule_out(self, needs: Needs) -> None:
        """Skip the jobs of the current one's shape that need at least this."""
        shape = self._bucket.shape
        if shape.least_needs.covers(needs) and not self._groups:
            self._skipped.add(shape)
        else:
            self._ruled_out_in(self._bucket).insert(0, needs)

    def skip_user(self) -> None:
        """Skip the jobs that have the current one's shape and user."""
        self._skipped.add((self._bucket.shape, self._bucket.user))

    def _ruled_out_in(self, bucket: Bucket) -> list[Needs]:
        return self._ruled_out.setdefault((bucket.shape, self._groups.get(bucket.user)), [])

    def _add_next(self, buckets: Iterator[Bucket]) -> None:
        for bucket in buckets:
            wanted = self._users is None or bucket.user in self._users
            if wanted and not any(map(bucket.least_needs.covers, self._ruled_out_in(bucket))):
                assert bucket.sort_key
                heapq.heappush(self._cursors, (bucket.sort_key, bucket, _START, buckets))
                return

    def _next_entry(self, bucket: Bucket, position: _Position) -> Entry | None:
        if (bucket.shape, bucket.user) in self._skipped:
            return None
        entries, ruled_out = bucket.entries, self._ruled_out_in(bucket)
        for place in range(0 if position is _START else bucket.place_of(position), len(entries)):
            if not any(map(entries[place].needs.covers, ruled_out)):
                return entries[place]
        if entries and position is _START:  # The jobs that needed least may have left it.
            bucket.least_needs = reduce(Needs.at_most, (each.needs for each in entries))
        return None
