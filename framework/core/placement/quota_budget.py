"""Place gangs under a quota.

Mesos offers a role only what its quota has left, and all of that on the first agent that it comes
to. Held offers count against the quota, so holding them can never gather a gang's hosts. Instead we
treat the offers in hand as a budget, and place the gang on the resources that the master says are
free. `lifecycle/staged_launch.py` then collects them one host at a time.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from gangline.framework.core.context import Context
from gangline.framework.core.placement.decisions import Launch, LaunchInStages
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.placement.preemption import Eviction
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.quota import UNLIMITED
from gangline.framework.core.state.resources import NOTHING, Resources

_LEAST_OFFER = Resources(millicpus=10, memory_mib=32)  # Mesos's --min_allocatable_resources


class QuotaBudget:
    def __init__(self, context: Context, cluster: Cluster, holds: Holds) -> None:
        self._context, self._cluster, self._holds = context, cluster, holds
        self.waiting: dict[int, Resources] = {}
        """By job id, the gangs that have free hosts but too little quota, and what each needs."""

    def begin_pass(self) -> None:
        self.waiting = {}

    def needs(self, demand: Demand, size: Size) -> Resources:
        """The least of the quota that the gang and its executors take."""
        ranks = size.hosts if demand.per_host else demand.slots
        rank, executor = demand.least(1), self._context.settings.executor
        return self._limited(
            Resources(
                demand.gpus,
                ranks * rank.millicpus + size.hosts * executor.millicpus,
                ranks * rank.memory_mib + size.hosts * executor.memory_mib,
            )
        )

    def suffices_after(self, eviction: Eviction, demand: Demand, size: Size) -> bool:
        """Whether the quota will have room for the gang once its victims have stopped."""
        if (quota := self._cluster.quota) is None:
            return True
        victims = {victim.id for victim in eviction.victims}
        live = self._context.jobs.live_tasks.values()
        staying = _total(task.resources for job, task in live if job.id not in victims)
        return quota.excess(staying + self.needs(demand, size)) == NOTHING

    def set_aside_for(self, eviction: Eviction, demand: Demand, size: Size) -> None:
        """Keep for a gang the part of its needs that its victims will not free."""
        freed = _total(t.resources for v in eviction.victims for t in v.attempt.live_tasks)
        self.waiting.setdefault(eviction.job.id, self.needs(demand, size) - freed)

    def excess(self, demand: Demand, size: Size) -> Resources:
        """By how much the gang exceeds the whole quota."""
        quota = self._cluster.quota
        return quota.excess(self.needs(demand, size)) if quota else NOTHING

    def left(self) -> Resources:
        """The budget, less what earlier gangs are waiting for."""
        offered = _total(host.offered for host in self._cluster.offering())
        return offered + self._unofferable_gpus() - self._set_aside()

    def free_resources(self, demand: Demand) -> dict[Host, Resources]:
        """What is free, offered or not, on the hosts that no earlier gang holds."""
        now, executor = self._context.now, self._context.settings.executor
        return {
            host: free
            for host in self._cluster.hosts.values()
            if host.trust_only_offers_until <= now and self._holds.is_open(host, demand)
            if (free := host.free(executor)).gpus >= demand.gpus_per_slot
        }

    def pay_for(self, launch: Launch) -> LaunchInStages | None:
        """None if the budget does not cover the launch. Held offers are spent only if need be."""
        executor = self._context.settings.executor
        cost = self._set_aside() + _total(
            grant.resources + executor - (grant.host.offered - _movable(grant.host))
            for grant in launch.grants
        )
        offering = self._cluster.offering()
        held = [host for host in offering if host.id in self._holds.by_host]
        # An earlier gang gives up its offers only if they show that the quota has run out.
        cut = [h for h in held if not h.offered.covers(self._limited(h.free(executor)))]
        for kept in (held, [] if cut else held):
            budget = (
                _total(_movable(h) for h in offering if h not in kept) + self._unofferable_gpus()
            )
            if budget.covers(self._limited(cost)):
                return LaunchInStages(launch, frozenset(host.id for host in kept))
        return None

    def _unofferable_gpus(self) -> Resources:
        """GPUs that the quota has left, but that Mesos cannot offer.

        It makes no offer that has neither cpus nor memory. So once some hosts' offers have used up
        both of those, the other hosts' GPUs do not show.
        """
        quota, executor = self._cluster.quota, self._context.settings.executor
        if quota is None or UNLIMITED in (quota.gpus, quota.millicpus, quota.memory_mib):
            return NOTHING
        spent = _total(
            host.offered + host.ours_with_executors(executor) + host.others_in_role
            for host in self._cluster.hosts.values()
        )
        left = Resources(quota.gpus, quota.millicpus, quota.memory_mib) - spent
        # Where other roles' guarantees set the quota, it can run out before our own sums say so.
        cuts = (host.free(executor) - host.offered for host in self._cluster.offering())
        used_up = _LEAST_OFFER.covers(replace(left, gpus=0)) or any(
            cut.millicpus and cut.memory_mib and not cut.gpus for cut in cuts
        )
        return Resources(gpus=left.gpus) if used_up else NOTHING

    def _set_aside(self) -> Resources:
        """For the waiting gangs that may hold, so that smaller jobs cannot starve them."""
        holds = self._holds
        return _total(
            needs
            for job_id, needs in self.waiting.items()
            if job_id in holds.by_job and not holds.backing_off(holds.by_job[job_id])
        )

    def _limited(self, resources: Resources) -> Resources:
        return self._cluster.quota.limited_part(resources) if self._cluster.quota else NOTHING


def _movable(host: Host) -> Resources:
    """The part of a host's offers that Mesos would offer on another host if we declined it."""
    return host.offered - host.usage.reserved if host.usage else host.offered


def _total(amounts: Iterable[Resources]) -> Resources:
    return sum((Resources(a.gpus, a.millicpus, a.memory_mib) for a in amounts), NOTHING)
