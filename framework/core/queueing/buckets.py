"""How the queue groups its jobs, so that the time a pass takes does not grow with their number."""

import bisect
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple

from gangline.framework.core.queueing.policy import Claim, SortKey
from gangline.framework.core.state.demand import Needs
from gangline.framework.core.state.jobs import Job

BucketKey = tuple["Shape", str, int, int]
"""A shape, a user, a priority, and the rounded logarithm of a cost."""
_by_sort_key, _by_position = attrgetter("sort_key"), attrgetter("position")


class Entry(Struct, frozen=True, gc=False):
    """A queued job. The garbage collector need not follow it, which counts in a long queue."""

    position: tuple[float, int]
    """Within its bucket: since when it has waited, and its id."""
    claim: Claim
    needs: Needs
    job: Job


@dataclass(slots=True, eq=False)
class Bucket:
    """Jobs of one shape, user and priority and of about equal cost, in order of arrival."""

    shape: "Shape"
    user: str
    key: BucketKey
    first_since: float
    """Since when its first job has been first."""
    least_needs: Needs
    """None of its jobs needs less of anything."""
    entries: list[Entry] = field(default_factory=list)
    sort_key: SortKey | None = None
    """Its first job's, when the bucket was last put in its place."""

    def place_of(self, position: tuple[float, int]) -> int:
        """The index of the first entry that is at or after that position."""
        return bisect.bisect_left(self.entries, position, key=_by_position)


class Shape:
    """The buckets whose jobs differ only in their needs. They can be passed over together."""

    def __init__(self) -> None:
        self.buckets: list[Bucket] = []
        self._values: tuple[list[float], list[float], list[float]] = ([], [], [])
        """For each field of `Needs`, its jobs' values in order."""

    def __bool__(self) -> bool:
        return bool(self._values[0])

    @property
    def least_needs(self) -> Needs:
        longest_s, millicpus, memory_mib = self._values
        return Needs(longest_s[0], int(millicpus[0]), int(memory_mib[0]))

    def add(self, needs: Needs) -> None:
        for values, value in zip(self._values, astuple(needs), strict=True):
            bisect.insort(values, value)

    def remove(self, needs: Needs) -> None:
        for values, value in zip(self._values, astuple(needs), strict=True):
            del values[bisect.bisect(values, value) - 1]

    def place(self, bucket: Bucket, sort_key: SortKey | None) -> None:
        """None takes the bucket out."""
        if bucket.sort_key:
            self.buckets.remove(bucket)
        bucket.sort_key = sort_key
        if sort_key:
            bisect.insort(self.buckets, bucket, key=_by_sort_key)

    def sort(self) -> None:
        self.buckets.sort(key=_by_sort_key)
