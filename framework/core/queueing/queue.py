"""Pending jobs, in the order in which they get their chance.

Jobs that the policy cannot tell apart form a line, first come, first served. Only the first of each
line is ranked, and lines of one demand are skipped together, so a pass does not grow with the
length of the queue.
"""

import bisect
import heapq
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from gangline.framework.core.context import Turn
from gangline.framework.core.queueing.policy import Policy, Rank
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job

_STALE_S_PER_LINE = 0.002  # Ranking every line anew then takes a small, fixed part of our time.
_by_id, _by_rank = attrgetter("id"), attrgetter("rank")


@dataclass(slots=True, eq=False)
class _Line:
    first_since: float
    jobs: list[Job] = field(default_factory=list)
    rank: Rank = (0, 0, 0, 0)


class Queue:
    def __init__(self, turn: Turn, policy: Policy) -> None:
        self._turn, self._policy = turn, policy
        self._lines: dict[Hashable, _Line] = {}
        self._groups: dict[Demand, list[_Line]] = {}
        self._ranked_at = 0.0
        self._skipped: set[Demand] = set()
        self._skipped_lines: set[_Line] = set()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, job: Job) -> bool:
        """A requeued job keeps its place, which is its id. Returns whether it is first in line."""
        line = self._lines.get(_key(job))
        if line is None:
            line = self._lines[_key(job)] = _Line(self._turn.now)
            self._groups.setdefault(job.demand, []).append(line)
        bisect.insort(line.jobs, job, key=_by_id)
        if line.jobs[0] is job:
            self._place(line, job.demand)
        return line.jobs[0] is job

    def discard(self, job: Job) -> None:
        line = self._lines.get(_key(job))
        place = bisect.bisect_left(line.jobs, job.id, key=_by_id) if line else 0
        if line is None or line.jobs[place : place + 1] != [job]:
            return
        del line.jobs[place]
        if not line.jobs:
            del self._lines[_key(job)]
        if place == 0:
            line.first_since = self._turn.now
            self._place(line, job.demand)

    def walk(self) -> Iterator[tuple[Job, Rank]]:
        """Each job in turn. The caller may `discard` it, or skip the others that are like it."""
        if abs(self._turn.now - self._ranked_at) >= _STALE_S_PER_LINE * len(self._lines):
            self._rank_all()
        self._skipped, self._skipped_lines = set(), set()
        passed: set[int] = set()
        heads = [(lines[0].rank, lines[0].jobs[0]) for lines in self._groups.values()]
        heapq.heapify(heads)
        while heads:
            rank, job = heapq.heappop(heads)
            demand = job.demand
            passed.add(job.id)
            yield job, rank
            if demand not in self._skipped and (following := self._next(demand, passed)):
                heapq.heappush(heads, following)

    def skip_demand(self, job: Job) -> None:
        self._skipped.add(job.demand)

    def skip_line(self, job: Job) -> None:
        self._skipped_lines.add(self._lines[_key(job)])

    def _next(self, demand: Demand, passed: set[int]) -> tuple[Rank, Job] | None:
        for line in self._groups.get(demand, ()):
            if line not in self._skipped_lines:
                for job in line.jobs:
                    if job.id not in passed:
                        first = job is line.jobs[0]
                        return line.rank if first else self._policy.rank(job, self._turn.now), job
        return None

    def _place(self, line: _Line, demand: Demand) -> None:
        group = self._groups[demand]
        group.remove(line)
        if line.jobs:
            line.rank = self._policy.rank(line.jobs[0], line.first_since)
            bisect.insort(group, line, key=_by_rank)
        elif not group:
            del self._groups[demand]

    def _rank_all(self) -> None:
        self._ranked_at = self._turn.now
        for group in self._groups.values():
            for line in group:
                line.rank = self._policy.rank(line.jobs[0], line.first_since)
            group.sort(key=_by_rank)


def _key(job: Job) -> Hashable:
    """A job that was preempted has a history of its own, and so a line of its own."""
    preempted = job.demand.preemptible and job.attempts
    return job.demand, job.user, job.priority, job.id if preempted else None
