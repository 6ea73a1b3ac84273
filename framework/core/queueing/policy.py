"""Whose turn it is, who may hold hosts, and who may preempt whom.

Serving cheap jobs first lowers the mean wait, and holding hosts for a gang idles them for as long
as their jobs take to end. Both are tempered by how long a job has waited. docs/scheduling.md has
the rules in words.
"""

from collections.abc import Iterable, Iterator

from gangline.framework.core.context import Context
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.jobs import Job

_HOUR = 3600
_SMALL_GPU_S = _HOUR / 2  # Jobs below this cost alike, so among them it is share and then age.
_AGEING_S = 24 * _HOUR
_SHARE_WEIGHT = 4  # A user who has had all the recent GPU time pays this many times over.
_CHEAP_HOLD_S = 600
_PATIENCE = 8  # in typical job ages
_LEAST_PATIENCE_S = _HOUR
_LONGEST_PATIENCE_S = 120 * _HOUR
_PREEMPTION_MARGIN = 2
_WAIT_PER_VICTIM_GPU_S = 60

SortKey = tuple[int, int, float, int]
"""Lower goes first."""


class Policy:
    def __init__(self, context: Context, accounts: Accounts) -> None:
        self._context, self.accounts = context, accounts
        self._stakes: dict[int, tuple[float, int, float]] = {}

    def sort_key(self, job: Job, first_since: float) -> SortKey:
        """For the first job of a bucket, which has been first since then."""
        if self.overdue(job) or self._context.now - first_since >= self.starvation_threshold_s():
            return -job.priority, 0, 0, job.id
        return -job.priority, 1, self.cost(job), job.id

    def starvation_threshold_s(self) -> float:
        """How long a job may be first in its bucket before it goes ahead of all and holds hosts."""
        typical_s = self.accounts.typical_age_s(self._context.now)
        return min(max(_PATIENCE * typical_s, _LEAST_PATIENCE_S), _LONGEST_PATIENCE_S)

    def overdue(self, job: Job) -> bool:
        return job.waited_s(self._context.now) >= _LONGEST_PATIENCE_S

    def may_hold(self, job: Job, sort_key: SortKey) -> bool:
        cheap = self.accounts.typical_age_s(self._context.now) <= _CHEAP_HOLD_S
        return cheap or is_urgent(sort_key) or job.priority > 0

    def cost(self, job: Job) -> float:
        """The GPU time that it will probably still take, weighted by its user's share and its wait.

        A job that has run long tends to run as long again.
        """
        now = self._context.now
        waited_s = job.waited_s(now)
        run_s = max(self.accounts.expected_run_s(job), now - job.waiting_since - waited_s)
        weight: float = _SHARE_WEIGHT ** self.accounts.share(job.user, now)
        return max(run_s * job.demand.gpus, _SMALL_GPU_S) * weight / (1 + waited_s / _AGEING_S)

    def victims(self, job: Job, candidates: Iterable[Job]) -> Iterator[Job]:
        """Those that the job may preempt, of preemptible jobs that have had their minimum run."""
        waited_s, bid = job.waited_s(self._context.now), self.cost(job) * _PREEMPTION_MARGIN
        outranks_equals = self.overdue(job) or not job.demand.preemptible
        for victim in candidates:
            attempt = victim.attempts[-1]
            if job.priority != victim.priority:
                allowed = job.priority > victim.priority
            elif attempt.borrowed_from == job.id:
                allowed = True
            else:
                gpus, cost = self._stake(victim)
                # Room may come by itself, so first wait in proportion to what would be disturbed.
                worth_it = waited_s >= _WAIT_PER_VICTIM_GPU_S * gpus and bid < cost
                allowed = cost > 0 and (outranks_equals or worth_it)
            if allowed:
                yield victim

    def _stake(self, victim: Job) -> tuple[int, float]:
        """A running job's GPUs and cost, which is 0 once it is overdue. It changes slowly."""
        now = self._context.now
        until, gpus, cost = self._stakes.get(victim.id, (0, 0, 0))
        if now >= until:
            if len(self._stakes) > 10_000:
                self._stakes.clear()
            gpus, cost = victim.attempt.gpus, 0 if self.overdue(victim) else self.cost(victim)
            self._stakes[victim.id] = (now + (now - victim.attempt.launched_at) / 20, gpus, cost)
        return gpus, cost


def is_urgent(sort_key: SortKey) -> bool:
    return sort_key[1] == 0
