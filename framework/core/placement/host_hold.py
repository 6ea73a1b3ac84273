"""What a waiting gang holds on one host."""

from typing import NamedTuple

from gangline.framework.core.queueing.guesses import guess_s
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


class HostHold(NamedTuple):
    """Jobs later in the queue may use only the rest of the host, unless they can be backfilled."""

    job: Job
    resources: Resources
    device_ids: frozenset[str]
    lending: Lending

    def lends_to(self, job: Job, demand: Demand, now: float) -> bool:
        until, is_guess, takes_back = self.lending
        if demand.preemptible and job.priority <= self.job.priority and (takes_back or is_guess):
            return True
        stays_s = demand.longest_s
        if is_guess:
            stays_s = min(stays_s, _GUESS_MARGIN * guess_s(0, stays_s))
        return now + stays_s <= until
