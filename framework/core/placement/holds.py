"""Which hosts a waiting gang holds, and for how long."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.allocation import Allocation, divide
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.reservation import Reservation
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

_BACKOFF_S = (5, 15)


@dataclass(slots=True)
class Hold:
    """One waiting gang's claim on hosts."""

    demand: Demand
    progress_at: float
    """When it last gained a GPU."""
    allocation: Allocation = field(default_factory=list)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    starts_by: float = math.inf
    revisions: list[int] = field(default_factory=list)
    """Of the cluster and of its hosts, when the reservations were worked out."""
    most_gpus: int = 0
    backoff_until: float = 0


class Holds:
    """A host is held for one gang at a time, in queue order, so our gangs cannot deadlock.

    A gang that gains no GPU for the hold timeout backs off: it gives its offers back for a while,
    so that two hoarding frameworks cannot deadlock either. Our later jobs still may not use its
    hosts meanwhile. Each pass of the planner works the holds out again.
    """

    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self.by_job: dict[int, Hold] = {}
        self.reservations: dict[str, Reservation] = {}
        """By host id."""
        self._previous: dict[int, Hold] = {}

    def begin_pass(self) -> None:
        self._previous, self.by_job, self.reservations = self.by_job, {}, {}

    def hold(self, job: Job, demand: Demand, size: Size | None, only_if_start_known: bool) -> bool:
        """Reserve hosts for a gang that cannot start yet. Returns whether it did."""
        if only_if_start_known and not self._cluster.limited_tasks:
            return False
        hold = self._previous.get(job.id) or Hold(demand, self._context.now)
        if not (size and self._is_still_best(hold, demand)):
            allocation = self._choose(hold, demand, size) if size else self._guess(hold, demand)
            if not allocation:
                return False
            now, each = self._context.now, demand.gpus_per_slot
            hold.demand = demand
            hold.starts_by = max(_ready_at(host, slots * each, now) for host, slots in allocation)
            if only_if_start_known and hold.starts_by == math.inf:
                return False  # Not after `_reserve`, which may ask Mesos for offers.
            self._reserve(job, hold, allocation)
        elif only_if_start_known and hold.starts_by == math.inf:
            return False
        self.by_job[job.id] = hold
        self._check_progress(hold)
        if size or not self.backing_off(hold):  # A guess must not block later jobs for ever.
            self.reservations |= hold.reservations
        return True

    def hold_for_preemption(self, job: Job, demand: Demand, allocation: Allocation) -> None:
        """Reserve the hosts that are being freed for a gang. Nothing is backfilled there."""
        hold = Hold(demand, self._context.now)
        self._reserve(job, hold, allocation, lend=False)
        self.by_job[job.id] = hold
        self.reservations |= hold.reservations

    def held_before(self, job: Job) -> bool:
        """Whether the job held hosts in the previous pass."""
        return job.id in self._previous

    def is_open(self, host: Host, demand: Demand) -> bool:
        """Whether the host could be held: it is usable, and no earlier gang holds it."""
        now = self._context.now
        free = host.active and host.info.id not in self.reservations
        return free and host.avoid_until <= now and not host.runs_into_maintenance(demand, now)

    def lacks_only_cpus_or_memory(self, host: Host) -> bool:
        reservation = self.reservations[host.id]
        hold = self.by_job[reservation.job.id]
        slots = next(slots for each, slots in hold.allocation if each.id == host.id)
        has_gpus = reservation.resources.gpus == slots * hold.demand.gpus_per_slot
        offered, executor = capacity.View(host.offered), self._context.settings.executor
        return has_gpus and capacity.slots(offered, hold.demand, executor) < slots

    def keeps(self, host: Host) -> bool:
        """Whether a gang has a use for the host's offers just now."""
        reservation = self.reservations.get(host.id)
        if not reservation or self.backing_off(self.by_job[reservation.job.id]):
            return False
        return bool(reservation.resources.gpus or not reservation.job.demand.gpus)

    def backing_off(self, hold: Hold) -> bool:
        return hold.backoff_until > self._context.now

    def wake_at(self) -> float:
        times = (hold.backoff_until or self._times_out_at(hold) for hold in self.by_job.values())
        return min(times, default=math.inf)

    def _times_out_at(self, hold: Hold) -> float:
        return self._context.deadline(hold.progress_at, self._context.settings.hold_timeout_s)

    def _revisions(self, hold: Hold) -> list[int]:
        return [self._cluster.version, *(host.revision for host, _ in hold.allocation)]

    def _is_still_best(self, hold: Hold, demand: Demand) -> bool:
        """Whether its hosts are unchanged and no open host has more free GPUs, as is usual."""
        if hold.demand is not demand or hold.revisions != self._revisions(hold):
            return False
        if not all(self.is_open(host, demand) for host, _ in hold.allocation):
            return False
        least = min(host.expected_gpus for host, _ in hold.allocation)
        taken = self.reservations
        rivals = self._cluster.by_expected.descending(least + 1)
        return all(host.id in taken or host.id in hold.reservations for host in rivals)

    def _reserve(self, job: Job, hold: Hold, allocation: Allocation, lend: bool = True) -> None:
        if {host for host, _ in allocation} - {host for host, _ in hold.allocation}:
            self._context.want_offers |= any(
                h.expected_gpus > h.offered.gpus for h, _ in allocation
            )
        # A preemptible job cannot delay a gang that must wait anyway for one that is not.
        lend_to_preemptible = lend and any(
            sum(t.resources.gpus for j, t in host.tasks.values() if not j.demand.preemptible)
            > host.size.gpus - slots * hold.demand.gpus_per_slot
            for host, slots in allocation
        )
        lend_until = hold.starts_by if hold.starts_by < math.inf else 0
        hold.allocation, hold.reservations = allocation, {}
        for host, slots in allocation:
            # Reserve all the cpus and memory that it needs, but only the GPUs that are free now.
            needed = hold.demand.least(slots) + self._context.settings.executor
            free, devices, _ = capacity.as_offered(host, hold.demand)
            gpus = min(needed.gpus, free.gpus)
            device_ids = frozenset(device.id for device in (devices or ())[:gpus])
            hold.reservations[host.id] = Reservation(
                job, replace(needed, gpus=gpus), device_ids, lend_until, lend_to_preemptible
            )
        hold.revisions = self._revisions(hold)

    def _check_progress(self, hold: Hold) -> None:
        context = self._context
        if self.backing_off(hold):
            return
        if hold.backoff_until:
            hold.backoff_until, hold.progress_at, hold.most_gpus = 0, context.now, 0
            context.want_offers = True
        gpus = sum(reservation.resources.gpus for reservation in hold.reservations.values())
        if gpus > hold.most_gpus:
            hold.most_gpus, hold.progress_at = gpus, context.now
        elif context.now >= self._times_out_at(hold):
            hold.backoff_until = context.now + context.random.uniform(*_BACKOFF_S)
            for host, _ in hold.allocation:
                self._cluster.expect_only_offered_gpus(host)

    def _choose(self, hold: Hold, demand: Demand, size: Size) -> Allocation | None:
        """Hosts that free up when our own jobs end, or failing that, any that are large enough."""
        if self.backing_off(hold) and all(
            self.is_open(host, demand) for host, _ in hold.allocation
        ):
            return hold.allocation
        for only_ours in (True, False):
            slots_by_host = self._candidates(demand, size, only_ours)
            chosen = list(itertools.islice(slots_by_host, size.hosts))
            if sum(free_slots for _, free_slots in chosen) < demand.slots:  # Hosts differ in size.
                chosen = sorted([*chosen, *slots_by_host], key=lambda entry: -entry[1])[
                    : size.hosts
                ]
            if (
                len(chosen) == size.hosts
                and sum(free_slots for _, free_slots in chosen) >= demand.slots
            ):
                return divide(demand, chosen)
        return None

    def _guess(self, hold: Hold, demand: Demand) -> Allocation | None:
        """Hosts for a gang that seems too large, if the master has not told us hosts' totals."""
        if self._cluster.surveyed:
            return None
        hosts = [
            host for host in self._cluster.by_expected.descending() if self.is_open(host, demand)
        ]
        hosts = [host for host in hosts if host.match(demand).admitted]
        return [(host, demand.slots) for host in hosts[: demand.hosts or demand.slots]]

    def _candidates(
        self, demand: Demand, size: Size, only_ours: bool
    ) -> Iterator[tuple[Host, int]]:
        """Open hosts, those with the most free GPUs first, with the slots that each will have.

        With `only_ours`, GPUs that other frameworks have are not counted.
        """
        hosts = self._cluster.by_expected.descending()
        if only_ours:  # This search can be short, since a full one follows if it fails.
            hosts = itertools.islice(hosts, 4 * size.hosts + 64)
        view_of = capacity.after_our_jobs if only_ours else capacity.as_empty
        for host in hosts:
            if self.is_open(host, demand):
                free_slots = capacity.slots(
                    view_of(host, demand), demand, self._context.settings.executor
                )
                if free_slots >= size.least_slots:
                    yield host, free_slots


def _ready_at(host: Host, gpus: int, now: float) -> float:
    """When the host will have this many GPUs free, by time limits. Infinite if that is unknown."""
    free, at = host.expected_gpus, now
    for ends_by, held in sorted((j.ends_by, t.resources.gpus) for j, t in host.tasks.values()):
        if free >= gpus:
            break
        free, at = free + held, max(now, ends_by)
    return at if free >= gpus else math.inf
