"""Steer a job away from the hosts on which it has failed, as far as it can do without them."""

from collections.abc import Callable

from msgspec.structs import replace

from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job

RECONSIDER_S = 15
"""How long a retry waits for other hosts, and how often the choice is made again after that."""


class RetryHosts:
    def __init__(self, cluster: Cluster, could_fit: Callable[[Demand], bool]) -> None:
        """`could_fit` says whether a gang would fit the cluster if that were idle."""
        self._cluster, self._could_fit = cluster, could_fit

    def steer(self, job: Job, now: float) -> Demand:
        """The job's demand, with the hosts that it must not use and those that it had better not.

        A host on which it could not start is excluded, and one on which it failed later is avoided.
        A retry insists on that for a short while, since the host that it freed is offered first.
        """
        demand = job.demand.unsteered
        failed = {name for attempt in job.current_attempts for name in attempt.failed_on}
        if not failed:
            return demand
        unable = {name for attempt in job.failed_starts for name in attempt.failed_on}
        if unable and (self._fits_without(demand, unable) or self._others_will_return(unable)):
            demand = replace(demand, excluded_hosts=tuple(sorted(unable)))
        for hosts in (failed, {*unable, *job.attempt.failed_on}):
            if hosts > unable and self._fits_without(demand, hosts):
                own_fault = bool(job.attempt.failure and job.attempt.failure.fault == "job")
                insists = (
                    own_fault and now < job.retry_at + RECONSIDER_S and not job.attempt.excused
                )
                return replace(demand, avoided_hosts=tuple(sorted(hosts)), insists=insists)
        return demand

    def _fits_without(self, demand: Demand, hosts: set[str]) -> bool:
        return self._could_fit(replace(demand, excluded_hosts=tuple(sorted(hosts))))

    def _others_will_return(self, unable: set[str]) -> bool:
        """Whether another host has a cordon that needs no admin to lift it."""
        others = (cordon for cordon in self._cluster.all_cordons() if cordon.host not in unable)
        return any(cordon.cause not in ("admin", "gpu_fault") for cordon in others)
