"""How many hosts a gang takes, judged by their total size and not by what is free today."""

from collections import Counter
from dataclasses import dataclass, replace

from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import RENDEZVOUS_PORTS, Demand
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

    def capacity(self, host: Host, demand: Demand) -> int:
        """The slots that the host has when it is empty."""
        match, size = host.match(demand), host.size
        if not match.admitted or size.port_count < RENDEZVOUS_PORTS:
            return 0
        if match.devices is not None:
            size = replace(size, gpus=min(size.gpus, len(match.devices)))
        return demand.slots_in(size, self._executor)

    def census(self, demand: Demand) -> list[tuple[int, int]]:
        """(capacity, number of hosts that have it), largest first."""
        counts: Counter[int] = Counter()
        for host, alike in self._cluster.representatives(demand):
            counts[self.capacity(host, demand)] += alike
        return sorted((entry for entry in counts.items() if entry[0]), reverse=True)

    def size(self, demand: Demand) -> Size | None:
        """None if the gang could never fit."""
        if self._version != self._cluster.version or len(self._sizes) > 10_000:
            self._version, self._sizes = self._cluster.version, {}
        if demand not in self._sizes:
            self._sizes[demand] = self._measure(demand)
        return self._sizes[demand]

    def _measure(self, demand: Demand) -> Size | None:
        census = self.census(demand)
        if demand.hosts and demand.slots % demand.hosts == 0:
            # Many frameworks assume an even split, so it is worth a wait wherever it is possible.
            even = demand.slots // demand.hosts
            if sum(count for capacity, count in census if capacity >= even) >= demand.hosts:
                return Size(demand.hosts, even)
        hosts = slots = 0
        for capacity, count in census:
            enough = -((slots - demand.slots) // capacity)
            wanted = enough if demand.hosts is None else demand.hosts - hosts
            hosts += min(count, wanted)
            slots += min(count, wanted) * capacity
            if wanted <= count:
                least = max(1, demand.slots - (slots - capacity))
                return Size(hosts, least) if slots >= demand.slots else None
        return None
