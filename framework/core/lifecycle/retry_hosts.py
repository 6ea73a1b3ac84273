"""Steer a job away from the hosts on which it has failed, as far as it can do without them."""

from collections.abc import Callable
from dataclasses import replace

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job

RECONSIDER_S = 15
"""How long a retry waits for other hosts, and how often the choice is made again after that."""


def steered_demand(job: Job, now: float, could_fit: Callable[[Demand], bool]) -> Demand:
    """The job's demand, with the hosts that it must not use and those that it would rather not.

    A host on which it could not start is excluded. One on which it failed later is only avoided,
    except that a retry first waits a little, since the host that it freed is offered first.
    """
    demand = replace(job.demand, excluded_hosts=(), avoided_hosts=())
    failed = {name for attempt in job.current_attempts for name in attempt.failed_on}
    if not failed:
        return demand
    unable = {name for attempt in job.failed_starts for name in attempt.failed_on}
    choices = (tuple(sorted(each)) for each in (failed, {*unable, *job.attempt.failed_on}, unable))
    avoided = next((h for h in choices if could_fit(replace(demand, excluded_hosts=h))), ())
    own_fault = job.attempt.failure and job.attempt.failure.fault == "job"
    if own_fault and now < job.retry_at + RECONSIDER_S:
        return replace(demand, excluded_hosts=avoided)
    excluded = tuple(name for name in avoided if name in unable)
    return replace(demand, excluded_hosts=excluded, avoided_hosts=avoided)
