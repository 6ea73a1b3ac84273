"""The order of the queue, which jobs may hold hosts, and which may preempt which.

Serving cheap jobs first lowers the mean wait, and holding hosts for a gang idles them for as long
as their jobs take to end. Both are tempered by how long a job has waited. docs/scheduling.md has
the rules in words.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gangline.framework.core.context import Context
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.jobs import Job

_HOUR = 3600
_SMALL_GPU_S = _HOUR / 2  # Cheaper jobs all cost this, so fair share and age order them.
_AGEING_S = 24 * _HOUR
_SHARE_WEIGHT = 4  # Multiplies the cost for a user who has had all the recent GPU time.
_CHEAP_HOLD_S = 600  # While running jobs are on average younger, any gang may hold hosts.
_STARVATION_AGES = 8  # times the average age of running jobs
_LEAST_STARVATION_S = _HOUR
_LONGEST_STARVATION_S = 120 * _HOUR
_PREEMPTION_MARGIN = 2
_WAIT_PER_VICTIM_GPU_S = 60


class SortKey(NamedTuple):
    """The job with the lowest key goes first."""

    negated_priority: int
    can_wait: bool
    """False for a starving job, which goes before all others of its priority."""
    cost: float
    job_id: int


class Policy:
    def __init__(self, context: Context, accounts: Accounts) -> None:
        self._context, self.accounts = context, accounts
        self._victim_costs: dict[int, tuple[float, int, float]] = {}

    def sort_key(self, job: Job, first_since: float) -> SortKey:
        """For the first job of a bucket. `first_since` is when it became the first."""
        if self.overdue(job) or self._context.now - first_since >= self.starvation_threshold_s():
            return SortKey(-job.priority, False, 0, job.id)
        return SortKey(-job.priority, True, self.cost(job), job.id)

    def starvation_threshold_s(self) -> float:
        """How long a job can be first in its bucket before it counts as starving."""
        typical_s = self.accounts.typical_age_s(self._context.now)
        return min(max(_STARVATION_AGES * typical_s, _LEAST_STARVATION_S), _LONGEST_STARVATION_S)

    def overdue(self, job: Job) -> bool:
        """Whether it has waited so long in all that it is starving, wherever it is queued."""
        return job.waited_s(self._context.now) >= _LONGEST_STARVATION_S

    def may_hold(self, job: Job, sort_key: SortKey) -> bool:
        cheap = self.accounts.typical_age_s(self._context.now) <= _CHEAP_HOLD_S
        return cheap or not sort_key.can_wait or job.priority > 0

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
        """Those candidates that the job may preempt. All must be past their minimum run time."""
        waited_s, bid = job.waited_s(self._context.now), self.cost(job) * _PREEMPTION_MARGIN
        outranks_equals = self.overdue(job) or not job.demand.preemptible
        for victim in candidates:
            attempt = victim.attempts[-1]
            if job.priority != victim.priority:
                allowed = job.priority > victim.priority
            elif attempt.borrowed_from == job.id:
                allowed = True
            else:
                gpus, cost = self._gpus_and_cost(victim)
                # GPUs may free up anyway, so the larger the victim, the longer we first wait.
                worth_it = waited_s >= _WAIT_PER_VICTIM_GPU_S * gpus and bid < cost
                allowed = cost > 0 and (outranks_equals or worth_it)
            if allowed:
                yield victim

    def forget_costs(self) -> None:
        self._victim_costs.clear()

    def _gpus_and_cost(self, victim: Job) -> tuple[int, float]:
        """Of a running job. The cost is 0 if it is overdue. It changes slowly, so is cached."""
        now = self._context.now
        until, gpus, cost = self._victim_costs.get(victim.id, (0, 0, 0))
        if now >= until:
            if len(self._victim_costs) > 10_000:
                self._victim_costs.clear()
            gpus, cost = victim.attempt.gpus, 0 if self.overdue(victim) else self.cost(victim)
            self._victim_costs[victim.id] = (
                now + (now - victim.attempt.launched_at) / 20,
                gpus,
                cost,
            )
        return gpus, cost
