"""Pending jobs, in the order in which they get their chance."""

import bisect
import heapq
from collections.abc import Iterator

from gangline.framework.core.demand import Demand
from gangline.framework.core.jobs import Job


class Queue:
    """First come, first served. A requeued job keeps its place, which is its id.

    Jobs with one demand form a line, so that a pass can skip them all when the first is stuck.
    """

    def __init__(self) -> None:
        self._lines: dict[Demand, list[Job]] = {}
        self._skipped: set[Demand] = set()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, job: Job) -> None:
        bisect.insort(self._lines.setdefault(job.demand, []), job, key=lambda job: job.id)

    def discard(self, job: Job) -> None:
        line = self._lines.get(job.demand, [])
        place = bisect.bisect_left(line, job.id, key=lambda job: job.id)
        if place < len(line) and line[place] is job:
            del line[place]
            if not line:
                del self._lines[job.demand]

    def walk(self) -> Iterator[Job]:
        """Each job in turn. The caller may `discard` it, or `skip` the rest of its line."""
        self._skipped = set()
        heads = [(line[0].id, line[0]) for line in self._lines.values()]
        heapq.heapify(heads)
        while heads:
            _, job = heapq.heappop(heads)
            yield job
            if job.demand not in self._skipped:
                line = self._lines.get(job.demand, [])
                following = bisect.bisect_right(line, job.id, key=lambda job: job.id)
                if following < len(line):
                    heapq.heappush(heads, (line[following].id, line[following]))

    def skip(self, job: Job) -> None:
        self._skipped.add(job.demand)
