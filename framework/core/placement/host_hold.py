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
    """By when time limits will have freed the gang's hosts."""
    guessed_until: float = 0
    """When they are guessed to be free, if the gang lends on a guess."""
    takes_back: bool = False
    """The gang has to wait anyway for a job that it cannot preempt, and may preempt a borrower."""


class HostHold(NamedTuple):
    """Jobs later in the queue may use only the rest of the host, unless they can be backfilled."""

    job: Job
    resources: Resources
    device_ids: frozenset[str]
    lending: Lending

    def lends_to(self, job: Job, demand: Demand, now: float) -> bool:
        until, guessed_until, takes_back = self.lending
        longest_s = demand.longest_s
        if now + longest_s <= until:
            return True
        if demand.preemptible and job.priority <= self.job.priority:
            return takes_back or guessed_until > now
        if guessed_until <= now:
            return False
        return now + min(longest_s, _GUESS_MARGIN * guess_s(0, longest_s)) <= guessed_until
