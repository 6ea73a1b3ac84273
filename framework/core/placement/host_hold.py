"""What a waiting gang holds on one host."""

import math
from typing import NamedTuple

from gangline.framework.core.queueing.guesses import WITHOUT_LIMIT_S, longest_limit_s
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import Resources

_GUESS_MARGIN = 2


class Lending(NamedTuple):
    """The terms on which later jobs may use what a gang holds. The defaults lend nothing."""

    until: float = 0
    """When the gang's hosts will be free, or 0 if that is unknown."""
    is_guess: bool = False
    """Otherwise `until` follows from time limits."""
    takes_back: bool = False
    """The gang has to wait anyway for a job that it cannot preempt, and may preempt a borrower."""

    def longest_loan_s(self, now: float) -> float:
        """The longest time limit, with its grace, that a job may have to borrow on these terms."""
        left_s = max(0, self.until - now)
        return max(left_s, longest_limit_s(left_s / _GUESS_MARGIN)) if self.is_guess else left_s


class HostHold(NamedTuple):
    """Jobs later in the queue may use only the rest of the host, unless they can be backfilled."""

    job: Job
    resources: Resources
    device_ids: frozenset[str]
    lending: Lending

    def lends_to(self, job: Job, demand: Demand, now: float) -> bool:
        lending = self.lending
        can_be_preempted = demand.preemptible and job.priority <= self.job.priority
        if can_be_preempted and (lending.takes_back or lending.is_guess):
            return True
        longest_s = demand.longest_s
        if lending.is_guess and longest_s == math.inf:
            longest_s = WITHOUT_LIMIT_S
        return longest_s <= lending.longest_loan_s(now)
