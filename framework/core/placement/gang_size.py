"""How many hosts a gang takes, judged by the hosts' total sizes and not by what is free now."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.capacity import View
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.resources import Resources

_MOST_CACHED = 10_000


class Size(NamedTuple):
    hosts: int
    least_slots: int
    """A host with room for fewer cannot be part of the gang, whichever the others are."""


class _Suitable(NamedTuple):
    """The hosts that meet a demand's requirements, whatever its number of ranks and its needs."""

    counts: Counter[tuple[View, bool]]
    """By how a host looks when empty, and whether it is leaving."""
    vendors: list[str]


class Sizer:
    def __init__(self, cluster: Cluster, executor: Resources) -> None:
        self._cluster, self._executor = cluster, executor
        self._version = cluster.version
        self._sizes: dict[Demand, Size | None] = {}
        self._suitable: dict[Hashable, _Suitable] = {}

    def slots_when_empty(self, host: Host, demand: Demand) -> int:
        return capacity.slots(capacity.as_empty(host, demand), demand, self._executor)

    def census(self, demand: Demand, with_leaving: bool = True) -> list[tuple[int, int]]:
        """Each number of slots that an empty host has, with how many have it. Largest first."""
        counts: dict[int, int] = {}
        for (view, leaving), alike in self._suitable_for(demand).counts.items():
            slots = capacity.slots(view, demand, self._executor)
            if slots and (with_leaving or not leaving):
                counts[slots] = counts.get(slots, 0) + alike
        return sorted(counts.items(), reverse=True)

    def size(self, demand: Demand) -> Size | None:
        """None if the gang could never fit."""
        self._forget_if_outdated()
        try:
            return self._sizes[demand]
        except KeyError:
            return self._sizes.setdefault(demand, self._measure(demand))

    def by_vendor(self, demand: Demand) -> Sequence[Demand]:
        """The demand for each vendor whose GPUs could serve it, from the one with the most room.

        Just the demand itself if it could not end up with GPUs of several vendors, or may.
        """
        if demand.gpus < 2 or demand.mix_vendors:
            return (demand,)
        if len(vendors := self._suitable_for(demand).vendors) < 2:
            return (demand,)
        return sorted(
            (replace(demand, vendor=vendor) for vendor in vendors),
            key=lambda one: (not self.size(one), -sum(a * b for a, b in self.census(one))),
        )

    def _forget_if_outdated(self) -> None:
        if self._version != self._cluster.version or len(self._suitable) > _MOST_CACHED:
            self._version, self._sizes, self._suitable = self._cluster.version, {}, {}
        elif len(self._sizes) > _MOST_CACHED:
            self._sizes.clear()

    def _suitable_for(self, demand: Demand) -> _Suitable:
        self._forget_if_outdated()
        key = (  # all that `capacity.as_empty` looks at
            (demand.require, demand.vendor, min(demand.gpus, 2), demand.image),
            (demand.ports_per_host, demand.excluded_hosts, demand.reserved_host_ids),
        )
        if key not in self._suitable:
            counts: Counter[tuple[View, bool]] = Counter()
            vendors: set[str] = set()
            for host, alike in self._cluster.representatives(demand):
                view = capacity.as_empty(host, demand)
                view = view._replace(resources=replace(view.resources, gpu_ids=frozenset()))
                counts[view, host.leaving] += alike
                vendors |= {d.vendor for d in host.match(demand).devices or () if d.type != "cpu"}
            self._suitable[key] = _Suitable(counts, sorted(vendors))
        return self._suitable[key]

    def _measure(self, demand: Demand) -> Size | None:
        if demand.hosts and demand.slots % demand.hosts == 0:
            # Many frameworks assume an even split, so it is worth a wait wherever it is possible.
            even = demand.slots // demand.hosts
            staying = self.census(demand, with_leaving=False)
            if sum(count for each, count in staying if each >= even) >= demand.hosts:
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
