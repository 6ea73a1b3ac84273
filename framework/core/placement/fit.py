"""Find hosts for a gang among the current offers, and work out what it takes from each."""

import heapq
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from msgspec.structs import replace

from gangline.discovery.topology import best_connected
from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.allocation import Allocation, divide
from gangline.framework.core.placement.decisions import Grant, Launch
from gangline.framework.core.placement.gang_size import Size, Sizer
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.placement.host_hold import HostHold
from gangline.framework.core.placement.reservations import Reservations
from gangline.framework.core.state import port_layout
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.host_index import GpuIndex
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING, PortRanges, Resources, without_ports


class Refusal(Enum):
    """Why a host cannot take its part of a gang now."""

    UNFIT = auto()
    BEING_PROBED = auto()
    IMAGES_UNCHECKED = auto()
    AVOIDED = auto()
    MAINTENANCE = auto()
    NOT_OFFERED = auto()
    UNNAMED_GPU_IN_USE = auto()
    RESERVED = auto()
    HELD = auto()
    BUSY = auto()


class Placer:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        sizer: Sizer,
        holds: Holds,
        reservations: Reservations,
    ) -> None:
        self._context, self._cluster, self._sizer = context, cluster, sizer
        self._holds, self._reservations = holds, reservations

    def free_slots(self, host: Host, job: Job, demand: Demand, least: int = 1) -> int | Refusal:
        """How many slots the job could start on a host now, or why that is fewer than `least`.

        `gangline why` reports this same verdict.
        """
        verdict = self._quick_verdict(host, job, demand, least)
        return self._why_too_few(host, job, demand, least) if verdict is Refusal.BUSY else verdict

    def fit(self, job: Job, demand: Demand, size: Size) -> Allocation | None:
        """Hosts on which the whole gang could start now, within one rack if that is possible."""
        if size.hosts > 1:
            for rack in self._racks_for(job):
                if rack.gpus >= demand.gpus and (allocation := self._fit(rack, job, demand, size)):
                    return allocation
        return self._fit(self._cluster.by_offered, job, demand, size)

    def plan_launch(self, job: Job, demand: Demand, allocation: Allocation) -> Launch:
        grants: list[Grant] = []
        lender = None
        for host, slots in allocation:
            ports = port_layout.count(demand, demand.ranks(slots), first_host=not grants)
            grants.append(self._grant(host, job, demand, slots, ports))
            if (held := self._holds.by_host.get(host.id)) and held.lending.takes_back:
                lender = held.job.id
        return Launch(job, grants, lender)

    def _quick_verdict(self, host: Host, job: Job, demand: Demand, least: int) -> int | Refusal:
        """Like `free_slots`, but any lack of room is only BUSY."""
        if host.avoid_until > self._context.now:
            return Refusal.AVOIDED
        if host.maintenance and host.runs_into_maintenance(demand, self._context.now):
            return Refusal.MAINTENANCE
        if demand.gpus_per_slot and host.awaits_probe:
            return Refusal.BEING_PROBED
        if (
            demand.image
            and not host.image_problem
            and self._cluster.awaits_image_check(host, demand)
        ):
            return Refusal.IMAGES_UNCHECKED
        if demand.gpus_per_slot and host.offered.gpu_ids and host.offers_unaccounted_ids:
            return Refusal.UNNAMED_GPU_IN_USE
        executor = self._new_executor(host, job, demand, least)
        slots = capacity.slots(self._open_to(host, job, demand), demand, executor)
        enough = slots >= least and host.offered.has_ports(demand.ports_per_host)
        return slots if enough else Refusal.BUSY

    def _why_too_few(self, host: Host, job: Job, demand: Demand, least: int) -> Refusal:
        executor = self._new_executor(host, job, demand, least)

        def suffices(view: capacity.View) -> bool:
            return capacity.slots(view, demand, executor) >= least

        if self._sizer.slots_when_empty(host, demand) < least:
            return Refusal.UNFIT
        if not suffices(
            self._reservations.limit(capacity.as_empty(host, demand), host, job, demand)
        ):
            return Refusal.RESERVED
        if not host.offers:
            return Refusal.NOT_OFFERED
        is_held = host.id in self._holds.by_host and not suffices(self._open_to(host, job, demand))
        return (
            Refusal.HELD
            if is_held and suffices(capacity.as_offered(host, demand))
            else Refusal.BUSY
        )

    def _new_executor(self, host: Host, job: Job, demand: Demand, slots: int) -> Resources:
        """Nothing, if an idle one can take the task."""
        warm = host.idle_executors and host.idle_executor_for(job, demand.least(slots).memory_mib)
        return NOTHING if warm else self._context.settings.executor

    def _racks_for(self, job: Job) -> Iterable[GpuIndex]:
        """Those with the most hosts that have the job's image come first."""
        racks, hosts = self._cluster.racks, self._cluster.hosts
        if not (racks and (ids := self._cluster.pulled_images.host_ids(job))):
            return racks.values()
        pulled = Counter(hosts[key].info.attributes.get("rack") for key in ids if key in hosts)
        return [racks[name] for name in sorted(racks, key=lambda name: -pulled[name])]

    def _grant(self, host: Host, job: Job, demand: Demand, slots: int, ports: int) -> Grant:
        """Unless the job states its cpus and memory, it gets them in proportion to its GPUs."""
        free, devices, _ = self._open_to(host, job, demand)
        granted = demand.least(slots)
        if (gpus := granted.gpus) and not (
            demand.millicpus_per_rank and demand.memory_per_rank_mib
        ):
            share = self._share(host, free, gpus).at_least(granted)
            if not demand.millicpus_per_rank:
                granted = replace(granted, millicpus=share.millicpus)
            if not demand.memory_per_rank_mib:
                granted = replace(granted, memory_mib=share.memory_mib)
        if devices is None:
            ids = names = tuple(sorted(free.gpu_ids)[:gpus])
        else:
            ids = tuple(device.id for device in best_connected(devices, gpus))
            names = tuple(host.gpu_id_of[key] for key in ids if host.size.gpu_ids)
        suitable = host.match(demand).devices
        eligible = ids if names else tuple(device.id for device in suitable or ())
        granted = replace(
            granted,
            gpu_ids=frozenset(names),
            ports=self._pick_ports(free.ports, ports if free.has_ports(ports) else free.port_count),
        )
        return Grant(host, demand.ranks(slots), granted, ids, eligible or None)

    def _share(self, host: Host, free: Resources, gpus: int) -> Resources:
        """The cpus and memory that go with this many GPUs, after the executor's."""
        executor = self._context.settings.executor
        # Left over, so that a host with no free GPU can still run a probe or a CPU job.
        spare = Demand(slots=1, gpus_per_slot=0).least(1) + executor
        # Idle executors come out of that. Otherwise they would make each share a little smaller
        # than the last, and too small to reuse them.
        idle = sum([executor] * len(host.idle_executors), NOTHING).at_most(spare - executor)
        pools = [host.size - spare, free + idle - spare]
        if quota := self._cluster.quota:
            quota_gpus = max(gpus, min(quota.gpus, self._cluster.total_gpus))
            pools.append(Resources(quota_gpus, quota.millicpus, quota.memory_mib))
        millicpus = min(pool.millicpus * gpus // pool.gpus for pool in pools)
        memory_mib = min(pool.memory_mib * gpus // pool.gpus for pool in pools)
        return Resources(0, millicpus, memory_mib) - executor

    def _open_to(self, host: Host, job: Job, demand: Demand) -> capacity.View:
        """The host's offers, less what is held or reserved against this job."""
        held: HostHold | None = self._holds.by_host.get(host.info.id)
        if held and (held.job is job or held.lends_to(job, demand, self._context.now)):
            held = None
        return self._reservations.limit(capacity.as_offered(host, demand, held), host, job, demand)

    def _fit(self, offered: GpuIndex, job: Job, demand: Demand, size: Size) -> Allocation | None:
        """Fill the emptiest hosts, and put the remainder on the fullest host that can take it."""
        emptiest = self._emptiest(offered, job, demand, size) if size.hosts > 1 else []
        if emptiest is None:
            return None
        if emptiest and (demand.hosts or demand.per_host):
            return divide(demand, emptiest)
        allocation = emptiest[:-1]
        rest = demand.slots - sum(slots for _, slots in allocation)
        taken = {host for host, _ in allocation}
        have_image = self._cluster.pulled_images.host_ids(job)
        for host in offered.ascending(rest * demand.gpus_per_slot, have_image):
            if host not in taken and isinstance(self._quick_verdict(host, job, demand, rest), int):
                return [*allocation, (host, rest)]
        return None

    def _emptiest(
        self, offered: GpuIndex, job: Job, demand: Demand, size: Size
    ) -> Allocation | None:
        """`size.hosts` hosts that together have enough free slots, those with the most first."""
        best: list[tuple[int, int, Host]] = []
        total = 0
        have_image = self._cluster.pulled_images.host_ids(job)
        hosts = offered.descending(size.least_slots * demand.gpus_per_slot, have_image)
        for order, host in enumerate(hosts):
            full = len(best) == size.hosts
            if full and host.offered.gpus <= best[0][0] * demand.gpus_per_slot:
                break  # No later host has more free slots than any that we have chosen.
            free_slots = self._quick_verdict(host, job, demand, size.least_slots)
            if isinstance(free_slots, int):
                heapq.heappush(best, (free_slots, -order, host))
                total += free_slots - (heapq.heappop(best)[0] if full else 0)
                if len(best) == size.hosts and total >= demand.slots:
                    return [
                        (host, free_slots) for free_slots, _, host in sorted(best, reverse=True)
                    ]
        return None

    def _pick_ports(self, ranges: PortRanges, count: int) -> PortRanges:
        """At random, so that a port that something outside Mesos uses does not fail every try."""
        random, left, picked = self._context.random, list(ranges), []
        for _ in range(count):
            first, last = left.pop(int(random.random() * len(left)))
            port = first + int(random.random() * (last - first + 1))
            left += without_ports(((first, last),), ((port, port),))
            picked.append((port, port))
        return tuple(picked)
