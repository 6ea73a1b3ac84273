"""Find hosts for a gang among the offers: filter, fit, then plan each host's share."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from gangline.framework.core.demand import RENDEZVOUS_PORTS, Demand
from gangline.framework.core.hosts import Cluster, Host
from gangline.framework.core.jobs import Job
from gangline.framework.core.resources import PortRanges, Resources, without_ports
from gangline.framework.core.sizing import Size, Sizer
from gangline.framework.core.turn import Turn


class Refusal(Enum):
    TOO_SMALL = auto()
    AVOIDED = auto()
    NOT_OFFERED = auto()
    UNNAMED_GPU_IN_USE = auto()
    HELD = auto()
    BUSY = auto()


@dataclass(frozen=True, slots=True)
class Reservation:
    """What an earlier gang holds on a host. Later jobs may use only the rest."""

    job: Job
    resources: Resources


Shares = list[tuple[Host, int]]
"""Hosts, each with its number of slots."""


class Placer:
    def __init__(self, turn: Turn, cluster: Cluster) -> None:
        self._turn, self._cluster = turn, cluster
        self.sizer = Sizer(cluster, turn.settings.executor)
        self.reservations: dict[str, Reservation] = {}

    def room(self, host: Host, job: Job, demand: Demand, least: int = 1) -> int | Refusal:
        """The slots that the job could start on a host now. `why` reports this same verdict."""
        if host.avoid_until > self._turn.now:
            return Refusal.AVOIDED
        offered, executor = host.offered, self._turn.settings.executor
        if demand.gpus_per_slot and host.size.gpu_ids and len(offered.gpu_ids) > offered.gpus:
            return Refusal.UNNAMED_GPU_IN_USE
        slots = demand.slots_in(self._available(host, job), executor)
        if slots >= least and offered.port_count >= RENDEZVOUS_PORTS:
            return slots
        if self.sizer.capacity(host, demand) < least:
            return Refusal.TOO_SMALL
        if not host.offers:
            return Refusal.NOT_OFFERED
        return Refusal.HELD if slots < least <= demand.slots_in(offered, executor) else Refusal.BUSY

    def fit(self, job: Job, demand: Demand, size: Size) -> Shares | None:
        """The roomiest hosts for all but the last share, which takes the tightest that will do."""
        roomiest = self._roomiest(job, demand, size) if size.hosts > 1 else []
        if roomiest is None:
            return None
        if roomiest and (demand.hosts or demand.per_host):
            return spread(roomiest, demand.slots)
        shares = roomiest[:-1]
        rest = demand.slots - sum(slots for _, slots in shares)
        taken = {host for host, _ in shares}
        for host in self._cluster.by_offered.ascending(rest * demand.gpus_per_slot):
            if host not in taken and isinstance(self.room(host, job, demand, rest), int):
                return [*shares, (host, rest)]
        return None

    def share(self, host: Host, job: Job, demand: Demand, slots: int, ports: int) -> Resources:
        """What the task takes. Left to us, cpus and memory go by its share of the GPUs."""
        free, least = self._available(host, job), demand.least(slots)
        share = least
        if gpus := least.gpus:
            executor = self._turn.settings.executor
            millicpus = min(
                host.size.millicpus * gpus // host.size.gpus, free.millicpus * gpus // free.gpus
            )
            memory_mib = min(
                host.size.memory_mib * gpus // host.size.gpus, free.memory_mib * gpus // free.gpus
            )
            if not demand.millicpus_per_rank:
                millicpus = max(least.millicpus, millicpus - executor.millicpus)
                share = replace(share, millicpus=millicpus)
            if not demand.memory_per_rank_mib:
                memory_mib = max(least.memory_mib, memory_mib - executor.memory_mib)
                share = replace(share, memory_mib=memory_mib)
        ids = frozenset(sorted(free.gpu_ids)[:gpus])
        return replace(share, gpu_ids=ids, ports=self._pick_ports(free.ports, ports))

    def _available(self, host: Host, job: Job) -> Resources:
        free = host.offered
        if host.size.gpu_ids and len(free.gpu_ids) < free.gpus:
            free = replace(free, gpus=len(free.gpu_ids))
        held = self.reservations.get(host.info.id)
        return free - held.resources if held and held.job is not job else free

    def _roomiest(self, job: Job, demand: Demand, size: Size) -> Shares | None:
        """`size.hosts` hosts with room for the gang between them, the roomiest first."""
        best: list[tuple[int, int, Host]] = []
        total = 0
        hosts = self._cluster.by_offered.descending(size.least_slots * demand.gpus_per_slot)
        for order, host in enumerate(hosts):
            full = len(best) == size.hosts
            if full and host.offered.gpus <= best[0][0] * demand.gpus_per_slot:
                break  # No host from here on has more room than the least of these.
            room = self.room(host, job, demand, size.least_slots)
            if isinstance(room, int):
                heapq.heappush(best, (room, -order, host))
                total += room - (heapq.heappop(best)[0] if full else 0)
                if len(best) == size.hosts and total >= demand.slots:
                    return [(host, room) for room, _, host in sorted(best, reverse=True)]
        return None

    def _pick_ports(self, ranges: PortRanges, count: int) -> PortRanges:
        """At random, so that a port that something outside Mesos uses does not fail every try."""
        picked: PortRanges = ()
        for _ in range(count):
            port = self._turn.random.randint(*self._turn.random.choice(ranges))
            picked += ((port, port),)
            ranges = without_ports(ranges, picked[-1:])
        return picked


def spread(rooms: Sequence[tuple[Host, int]], slots: int) -> Shares:
    """Share slots out as evenly as the room allows, the largest share first."""
    shares = []
    for left, (host, room) in zip(range(len(rooms), 0, -1), _by_room(rooms), strict=True):
        shares.append((host, min(room, slots // left)))
        slots -= shares[-1][1]
    return shares[::-1]


def pack(rooms: Sequence[tuple[Host, int]], slots: int) -> Shares:
    """Fill the roomiest hosts, and leave the remainder to the last."""
    shares = []
    for host, room in reversed(_by_room(rooms)):
        shares.append((host, min(room, slots)))
        slots -= shares[-1][1]
    return shares


def _by_room(rooms: Iterable[tuple[Host, int]]) -> Shares:
    """The least room first. Read backwards, equals are in their first order."""
    return sorted(rooms, key=lambda entry: -entry[1])[::-1]
