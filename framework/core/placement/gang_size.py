"""How many hosts a gang takes, judged by the hosts' total sizes and not by what is free now."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gangline.framework.core.placement import capacity
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.resources import Resources


@dataclass(frozen=True, slots=True)
class Size:
    hosts: int
    least_slots: int
    """A host with room for fewer cannot be part of the gang, whichever the others are."""


class Sizer:
    def __init__(self, cluster: Cluster, executor: Resources) -> None:
        self._cluster, self._executor = cluster, executor
        self._version = cluster.version
        self._sizes: dict[Demand, Size | None] = {}
        self._by_vendor: dict[Demand, Sequence[Demand]] = {}

    def slots_when_empty(self, host: Host, demand: Demand) -> int:
        return capacity.slots(capacity.as_empty(host, demand), demand, self._executor)

    def census(self, demand: Demand) -> list[tuple[int, int]]:
        """Each number of slots that an empty host has, with how many have it. Largest first."""
        counts: Counter[int] = Counter()
        for host, alike in self._cluster.representatives(demand):
            counts[self.slots_when_empty(host, demand)] += alike
        return sorted((entry for entry in counts.items() if entry[0]), reverse=True)

    def size(self, demand: Demand) -> Size | None:
        """None if the gang could never fit."""
        self._forget_if_outdated()
        if demand not in self._sizes:
            self._sizes[demand] = self._measure(demand)
        return self._sizes[demand]

    def by_vendor(self, demand: Demand) -> Sequence[Demand]:
        """The demand for each vendor whose GPUs could serve it, from the one with the most room.

        Just the demand itself if it could not end up with GPUs of several vendors, or may.
        """
        if demand.gpus < 2 or demand.mix_vendors:
            return (demand,)
        self._forget_if_outdated()
        if (known := self._by_vendor.get(demand)) is None:
            vendors = {
                device.vendor
                for host, _ in self._cluster.representatives(demand)
                for device in host.match(demand).devices or ()
                if device.type != "cpu"
            }
            each = [replace(demand, vendor=vendor) for vendor in sorted(vendors)]
            each.sort(
                key=lambda one: (not self.size(one), -sum(a * b for a, b in self.census(one)))
            )
            known = self._by_vendor[demand] = each if len(each) > 1 else ()
        return known or (demand,)

    def _forget_if_outdated(self) -> None:
        if self._version != self._cluster.version or len(self._sizes) > 10_000:
            self._version, self._sizes, self._by_vendor = self._cluster.version, {}, {}

    def _measure(self, demand: Demand) -> Size | None:
        if demand.hosts and demand.slots % demand.hosts == 0:
            # Many frameworks assume an even split, so it is worth a wait wherever it is possible.
            even = demand.slots // demand.hosts
            suitable = sum(
                alike
                for host, alike in self._cluster.representatives(demand)
                if not host.leaving and self.slots_when_empty(host, demand) >= even
            )
            if suitable >= demand.hosts:
                return Size(demand.hosts, even)
        hosts = slots = 0
        for each, count in self.census(demand):
            enough = -((slots - demand.slots) // each)  # hosts of this size, rounded up
            wanted = enough if demand.hosts is None else demand.hosts - hosts
            hosts += min(count, wanted)
            slots += min(count, wanted) * each
            if wanted <= count:
                least = max(1, demand.slots - (slots - each))
                return Size(hosts, least) if slots >= demand.slots else None
        return None
