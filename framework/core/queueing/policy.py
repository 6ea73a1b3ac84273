"""The order of the queue, how firmly a gang holds hosts, and which job may preempt which.

docs/scheduling.md has the rules in words, and the bound on waits that follows from them.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from gangline.framework.core.context import Context
from gangline.framework.core.queueing.guesses import age_s, guess_s
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.jobs import Job

_HOUR_S = 3600
_DOUBLING_S = 32 * _HOUR_S  # How much later a job of twice the cost is due.
_FAIR_SHARE_S = 2 * _DOUBLING_S  # How much later, for one who has had all the recent GPU time.
_COSTLIEST_GPUS = 8  # No job costs more than one of this size that has no time limit.
_LEAST_OVERDUE_S, _MOST_OVERDUE_S = _HOUR_S, 14 * 24 * _HOUR_S
# Between these typical ages of running jobs, patience goes from 0 to 1.
_SHORT_JOBS_S, _LONG_JOBS_S = _HOUR_S, 8 * _HOUR_S
_USUAL_COST = _COSTLIEST_GPUS * guess_s(0)
_LONGEST_CACHED_S, _NEGLIGIBLE_S = 600, 60


class SortKey(NamedTuple):
    """The job with the lowest key goes first."""

    borrows: bool
    """It would take its team past the team's limit."""
    negated_priority: int
    can_wait: bool
    """False for an overdue job."""
    due_at: float
    job_id: int


class Claim(Struct, frozen=True, gc=False):
    """The part of a job's due date that never changes while it waits."""

    since: float
    doublings: float
    """log2 of its cost, relative to a usual gang's."""

    @classmethod
    def of(cls, job: Job, ran_s: float) -> "Claim":
        demand = job.demand
        gpu_s = (demand.gpus or 1) * guess_s(ran_s, demand.longest_s)
        cost = min(gpu_s, _COSTLIEST_GPUS * guess_s(ran_s))
        return cls(job.waiting_since + ran_s, math.log2(cost / _USUAL_COST))


class Policy:
    def __init__(self, context: Context, accounts: Accounts) -> None:
        self._context, self.accounts = context, accounts
        self._patience = 0.0
        """From 0, where jobs last minutes, to 1, where they last many hours."""
        self._share_delays_s: dict[str, float] = {}
        """By user. One stays until it is clearly out of date, or each launch would move buckets."""
        self._victims_due: dict[int, tuple[float, float]] = {}

    def adapt(self) -> None:
        """Follow how long jobs last here. Sort keys from before and after cannot be compared."""
        self._share_delays_s.clear()
        for team in self.accounts.teams.values():
            team.forget()
        typical_s = self.accounts.typical_age_s(self._context.now)
        self._patience = min(max(typical_s - _SHORT_JOBS_S, 0) / (_LONG_JOBS_S - _SHORT_JOBS_S), 1)

    @property
    def jobs_are_short(self) -> bool:
        return not self._patience

    @property
    def overdue_after_s(self) -> float:
        """How long a job can be first in its bucket before it is overdue."""
        return max(_LEAST_OVERDUE_S, self._patience * _MOST_OVERDUE_S)

    def sort_key(self, job: Job, claim: Claim, first_since: float) -> SortKey:
        """`first_since` is when it became the first in its bucket."""
        now = self._context.now
        borrows = self.accounts.would_borrow(job)
        if now - first_since >= self.overdue_after_s or now - claim.since >= _MOST_OVERDUE_S:
            return SortKey(borrows, -job.priority, False, 0, job.id)
        return SortKey(borrows, -job.priority, True, self._due_at(job, claim), job.id)

    def holds_firmly(self, job: Job, sort_key: SortKey) -> bool:
        """Whether it lends no GPU on a guess."""
        return self.jobs_are_short or not sort_key.can_wait or job.priority > 0

    def victims(self, job: Job, candidates: Iterable[Job]) -> Iterator[Job]:
        """Those candidates that the job may preempt. All must be past their minimum run time."""
        if job.demand.preemptible and job.waited_s(self._context.now) < _MOST_OVERDUE_S:
            bid = self._due_at(job, Claim.of(job, job.ran_s)) + _DOUBLING_S
        else:
            bid = -math.inf
        for victim in candidates:
            if self.accounts.is_borrowing(victim):
                yield victim
            elif job.priority != victim.priority:
                if job.priority > victim.priority:
                    yield victim
            elif victim.attempts[-1].borrowed_from == job.id or self._victim_due_at(victim) > bid:
                yield victim

    def forget_victims(self) -> None:
        self._victims_due.clear()

    def _due_at(self, job: Job, claim: Claim) -> float:
        fresh_s = _FAIR_SHARE_S * self.accounts.standing(job.user, self._context.now)
        share_s = self._share_delays_s.get(job.user, math.inf)
        if abs(fresh_s - share_s) > _NEGLIGIBLE_S:
            share_s = self._share_delays_s[job.user] = fresh_s
        return claim.since + self._patience * _DOUBLING_S * claim.doublings + share_s

    def _victim_due_at(self, victim: Job) -> float:
        """If it were requeued now. It changes slowly, and so is cached."""
        now = self._context.now
        cached_until, due_at = self._victims_due.get(victim.id, (0, 0))
        if now >= cached_until:
            if len(self._victims_due) > 10_000:
                self.forget_victims()
            ran_s = age_s(victim, now)
            safe = victim.waited_s(now) >= _MOST_OVERDUE_S
            due_at = -math.inf if safe else self._due_at(victim, Claim.of(victim, ran_s))
            self._victims_due[victim.id] = now + min(ran_s / 20, _LONGEST_CACHED_S), due_at
        return due_at
