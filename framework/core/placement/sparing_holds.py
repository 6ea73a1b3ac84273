"""Keep jobs off the hosts that a gang holds on a guess, as long as there is room elsewhere.

A held host's offers are always in hand, while others' were declined. So without this, each job that
may use held GPUs would take exactly those.
"""

import itertools

from msgspec.structs import replace

from gangline.framework.core.context import Context
from gangline.framework.core.placement.allocation import Allocation
from gangline.framework.core.placement.fit import Placer
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job

_OFFERS_DUE_S = 0.25
_MOST_LOOKED_AT = 32


class HoldSparer:
    def __init__(self, context: Context, cluster: Cluster, placer: Placer, holds: Holds) -> None:
        self._context, self._cluster, self._placer, self._holds = context, cluster, placer, holds
        self._asked_at: float | None = None
        self.awaits_offers = False
        """Whether a job of this pass waits for them. Another pass then follows in a moment."""

    def begin_pass(self) -> None:
        if not self.awaits_offers:
            self._asked_at = None
        self.awaits_offers = False

    def avoid_held_hosts(
        self, job: Job, demand: Demand, allocation: Allocation
    ) -> Allocation | None:
        """The same hosts or better ones, or None if the job should wait a moment for offers."""
        wanted = self._holds.wanted_by_others(job)
        if not demand.gpus or not any(host.id in wanted for host, _ in allocation):
            return allocation
        names = (host.name for host in self._cluster.with_ids(wanted))
        elsewhere = replace(demand, excluded_hosts=(*demand.excluded_hosts, *names))
        size = Size(len(allocation), min(slots for _, slots in allocation))
        if better := self._placer.fit(job, elsewhere, size):
            return better
        return None if self._offers_are_due(elsewhere, size) else allocation

    def _offers_are_due(self, demand: Demand, size: Size) -> bool:
        context = self._context
        roomy = self._cluster.by_expected.descending(size.least_slots * demand.gpus_per_slot)
        suitable = [h for h in itertools.islice(roomy, _MOST_LOOKED_AT) if h.match(demand).admitted]
        if self._cluster.quota or len(suitable) < size.hosts or all(h.offers for h in suitable):
            return False
        if self._asked_at is None:
            self._asked_at, context.want_offers = context.now, True
            context.replan_at("offers due", context.now + _OFFERS_DUE_S)
        self.awaits_offers = self._asked_at <= context.now < self._asked_at + _OFFERS_DUE_S
        return self.awaits_offers
