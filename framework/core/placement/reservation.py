"""What a waiting gang has set aside on one host."""

from dataclasses import dataclass

from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import Resources


@dataclass(frozen=True, slots=True)
class Reservation:
    """Jobs later in the queue may use only the rest of the host, unless they can be backfilled."""

    job: Job
    resources: Resources
    device_ids: frozenset[str]
    lend_until: float
    """When the gang is expected to start, or 0 if that is unknown."""
    lend_to_preemptible: bool

    def lends_to(self, job: Job, now: float) -> bool:
        """Backfill: whether a job may use what is reserved, because it cannot delay the gang."""
        ends_in_time = now + job.demand.longest_s <= self.lend_until
        can_be_preempted = job.demand.preemptible and job.priority <= self.job.priority
        return ends_in_time or (can_be_preempted and self.lend_to_preemptible)
