"""Find hosts for a gang among the offers: filter, fit, then plan each host's share."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from gangline.discovery import Device
from gangline.discovery.topology import best_connected
from gangline.framework.core.context import Context
from gangline.framework.core.placement.gang_size import Size, Sizer
from gangline.framework.core.state.cluster import Cluster, GpuIndex
from gangline.framework.core.state.demand import RENDEZVOUS_PORTS, Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING, PortRanges, Resources, without_ports


class Refusal(Enum):
    UNFIT = auto()
    BEING_PROBED = auto()
    AVOIDED = auto()
    MAINTENANCE = auto()
    NOT_OFFERED = auto()
    UNNAMED_GPU_IN_USE = auto()
    HELD = auto()
    BUSY = auto()


@dataclass(frozen=True, slots=True)
class Loan:
    """The terms on which later jobs may run on what a gang holds."""

    until: float
    to_preemptible: bool


@dataclass(frozen=True, slots=True)
class Reservation:
    """What an earlier gang holds on a host. Later jobs may use only the rest."""

    job: Job
    resources: Resources
    device_ids: frozenset[str]
    loan: Loan


@dataclass(frozen=True, slots=True)
class Grant:
    resources: Resources
    device_ids: tuple[str, ...]
    eligible_ids: tuple[str, ...] | None
    """What the executor may take if those are not free."""


Allocation = list[tuple[Host, int]]
"""Hosts, each with its number of slots."""


class Placer:
    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self.sizer = Sizer(cluster, context.settings.executor)
        self.reservations: dict[str, Reservation] = {}

    def free_slots(self, host: Host, job: Job, demand: Demand, least: int = 1) -> int | Refusal:
        """The slots that the job could start on a host now. `why` reports this same verdict."""
        if host.avoid_until > self._context.now:
            return Refusal.AVOIDED
        if host.maintenance and host.runs_into_maintenance(demand, self._context.now):
            return Refusal.MAINTENANCE
        offered = host.offered
        warm = host.idle_executors and host.idle_executor_for(job)
        executor = NOTHING if warm else self._context.settings.executor
        if demand.gpus_per_slot and host.awaits_probe:
            return Refusal.BEING_PROBED
        if demand.gpus_per_slot and len(offered.gpu_ids) > offered.gpus:
            return Refusal.UNNAMED_GPU_IN_USE
        held = self._held_against(host, job)
        slots = demand.slots_in(_available(host, demand, held)[0], executor)
        if slots >= least and offered.port_count >= RENDEZVOUS_PORTS:
            return slots
        if self.sizer.capacity(host, demand) < least:
            return Refusal.UNFIT
        if not host.offers:
            return Refusal.NOT_OFFERED
        if held and slots < least <= demand.slots_in(_available(host, demand, None)[0], executor):
            return Refusal.HELD
        return Refusal.BUSY

    def reservation(
        self, host: Host, job: Job, demand: Demand, slots: int, loan: Loan
    ) -> Reservation:
        """The gang's share, but of GPUs only those that are free and suit it."""
        needed = demand.least(slots) + self._context.settings.executor
        free, devices = _available(host, demand, None)
        gpus = min(needed.gpus, free.gpus)
        ids = frozenset(device.id for device in (devices or ())[:gpus])
        return Reservation(job, replace(needed, gpus=gpus), ids, loan)

    def fit(self, job: Job, demand: Demand, size: Size) -> Allocation | None:
        """Within one rack where that is possible."""
        if size.hosts > 1:
            for rack in self._cluster.racks.values():
                if rack.gpus >= demand.gpus and (allocation := self._fit(rack, job, demand, size)):
                    return allocation
        return self._fit(self._cluster.by_offered, job, demand, size)

    def grant(self, host: Host, job: Job, demand: Demand, slots: int, ports: int) -> Grant:
        """What the task takes. Left to us, cpus and memory go by its share of the GPUs."""
        free, devices = _available(host, demand, self._held_against(host, job))
        share = least = demand.least(slots)
        if (gpus := least.gpus) and not (demand.millicpus_per_rank and demand.memory_per_rank_mib):
            executor = self._context.settings.executor
            # So that a host whose GPUs are all busy can still take a probe or a job with none.
            spare = Demand(slots=1, gpus_per_slot=0).least(1) + executor
            whole, left = host.size - spare, free - spare
            millicpus = min(
                whole.millicpus * gpus // whole.gpus, left.millicpus * gpus // left.gpus
            )
            memory_mib = min(
                whole.memory_mib * gpus // whole.gpus, left.memory_mib * gpus // left.gpus
            )
            if not demand.millicpus_per_rank:
                millicpus = max(least.millicpus, millicpus - executor.millicpus)
                share = replace(share, millicpus=millicpus)
            if not demand.memory_per_rank_mib:
                memory_mib = max(least.memory_mib, memory_mib - executor.memory_mib)
                share = replace(share, memory_mib=memory_mib)
        if devices is None:
            ids = names = tuple(sorted(free.gpu_ids)[:gpus])
        else:
            ids = tuple(device.id for device in best_connected(devices, gpus))
            names = tuple(host.gpu_id_of[key] for key in ids if host.size.gpu_ids)
        suitable = host.match(demand).devices
        eligible = ids if names else tuple(device.id for device in suitable or ())
        share = replace(share, gpu_ids=frozenset(names), ports=self._pick_ports(free.ports, ports))
        return Grant(share, ids, eligible or None)

    def _held_against(self, host: Host, job: Job) -> Reservation | None:
        """Backfill: a hold does not bind a job that cannot delay its gang."""
        held = self.reservations.get(host.info.id)
        if held is None or held.job is job:
            return None
        in_time = self._context.now + job.demand.longest_s <= held.loan.until
        evictable = job.demand.preemptible and job.priority <= held.job.priority
        return None if in_time or (evictable and held.loan.to_preemptible) else held

    def _fit(self, offered: GpuIndex, job: Job, demand: Demand, size: Size) -> Allocation | None:
        """The roomiest hosts for all but the last share, which takes the tightest that will do."""
        roomiest = self._roomiest(offered, job, demand, size) if size.hosts > 1 else []
        if roomiest is None:
            return None
        if roomiest and (demand.hosts or demand.per_host):
            return divide(demand, roomiest)
        allocation = roomiest[:-1]
        rest = demand.slots - sum(slots for _, slots in allocation)
        taken = {host for host, _ in allocation}
        for host in offered.ascending(rest * demand.gpus_per_slot):
            if host not in taken and isinstance(self.free_slots(host, job, demand, rest), int):
                return [*allocation, (host, rest)]
        return None

    def _roomiest(
        self, offered: GpuIndex, job: Job, demand: Demand, size: Size
    ) -> Allocation | None:
        """`size.hosts` hosts with room for the gang between them, the roomiest first."""
        best: list[tuple[int, int, Host]] = []
        total = 0
        hosts = offered.descending(size.least_slots * demand.gpus_per_slot)
        for order, host in enumerate(hosts):
            full = len(best) == size.hosts
            if full and host.offered.gpus <= best[0][0] * demand.gpus_per_slot:
                break  # No host from here on has more room than the least of these.
            room = self.free_slots(host, job, demand, size.least_slots)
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
            port = self._context.random.randint(*self._context.random.choice(ranges))
            picked += ((port, port),)
            ranges = without_ports(ranges, picked[-1:])
        return picked


def _available(
    host: Host, demand: Demand, held: Reservation | None
) -> tuple[Resources, list[Device] | None]:
    """What a demand can have of the offers, and which devices, where we know and can choose."""
    match = host.match(demand)
    if not match.admitted:
        return NOTHING, None
    free = host.offered - held.resources if held else host.offered
    gpus, devices = len(free.gpu_ids) if host.size.gpu_ids else free.gpus, None
    if match.devices is not None and not host.isolated:
        busy = {device for _, task in host.tasks.values() for device in task.device_ids}
        devices = [
            device
            for device in match.devices
            if device.id not in busy
            and not (held and device.id in held.device_ids)
            and (not host.size.gpu_ids or host.gpu_id_of[device.id] in free.gpu_ids)
        ]
        gpus = len(devices)
    return (replace(free, gpus=gpus) if gpus < free.gpus else free), devices


def divide(demand: Demand, rooms: Sequence[tuple[Host, int]]) -> Allocation:
    return (_spread if demand.hosts or demand.per_host else _pack)(rooms, demand.slots)


def _spread(rooms: Sequence[tuple[Host, int]], slots: int) -> Allocation:
    """Share slots out as evenly as the room allows, the largest share first."""
    allocation = []
    for left, (host, room) in zip(range(len(rooms), 0, -1), _by_room(rooms), strict=True):
        allocation.append((host, min(room, slots // left)))
        slots -= allocation[-1][1]
    return allocation[::-1]


def _pack(rooms: Sequence[tuple[Host, int]], slots: int) -> Allocation:
    """Fill the roomiest hosts, and leave the remainder to the last."""
    allocation = []
    for host, room in reversed(_by_room(rooms)):
        allocation.append((host, min(room, slots)))
        slots -= allocation[-1][1]
    return allocation


def _by_room(rooms: Iterable[tuple[Host, int]]) -> Allocation:
    """The least room first. Read backwards, equals are in their first order."""
    return sorted(rooms, key=lambda entry: -entry[1])[::-1]
