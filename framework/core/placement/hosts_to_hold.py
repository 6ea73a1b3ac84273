"""Choose the hosts that a waiting gang holds, and say when they will be free."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator

from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.allocation import Allocation, divide
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.reservations import Reservations
from gangline.framework.core.queueing.guesses import guessed_end
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

# A held host counts as this much sooner, or a gang would hop between hosts that are about equal.
_HELD_DISCOUNT = 0.7


class HostChooser:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        reservations: Reservations,
        is_open: Callable[[Host, Demand], bool],
    ) -> None:
        self._context, self._cluster, self._is_open = context, cluster, is_open
        self._reservations = reservations

    def choose(
        self, job: Job, demand: Demand, size: Size, preferred: Collection[Host] = ()
    ) -> Allocation | None:
        """The first of `preferred` that will do, and after them the emptiest hosts.

        Hosts that our own jobs will free come before any on which other frameworks have GPUs.
        """
        for only_ours in (True, False):
            emptiest = self._cluster.by_expected.descending()
            if only_ours:  # This search can be short, since a full one follows if it fails.
                emptiest = itertools.islice(emptiest, 4 * size.hosts + 64)
            hosts = itertools.chain(preferred, (each for each in emptiest if each not in preferred))
            slots_by_host = self._with_slots(hosts, job, demand, size, only_ours)
            chosen = list(itertools.islice(slots_by_host, size.hosts))
            if sum(slots for _, slots in chosen) < demand.slots:  # Hosts differ in size.
                chosen = sorted([*chosen, *slots_by_host], key=lambda each: -each[1])[: size.hosts]
            if len(chosen) == size.hosts and sum(slots for _, slots in chosen) >= demand.slots:
                return divide(demand, chosen)
        return None

    def still_suits(self, job: Job, demand: Demand, allocation: Allocation) -> bool:
        slots = dict(self._with_slots(dict(allocation), job, demand, Size(0, 1), only_ours=True))
        return all(slots.get(host, 0) >= wanted for host, wanted in allocation)

    def soonest(
        self, demand: Demand, size: Size, held: Collection[Host], others: int
    ) -> Collection[Host]:
        """The held hosts and some of the emptiest, those guessed to be free soonest first."""
        now, gpus = self._context.now, gpus_on_one_host(demand, size)

        def wait_s(host: Host) -> float:
            at = free_at(host, min(gpus, host.size.gpus), now, guessed_end)
            return (at - now) * (_HELD_DISCOUNT if host in held else 1)

        emptiest = itertools.islice(self._cluster.by_expected.descending(), size.hosts + others)
        return dict.fromkeys(sorted(dict.fromkeys([*held, *emptiest]), key=wait_s))

    def for_a_gang_too_large(self, demand: Demand) -> Allocation | None:
        """It may only seem so, if the master has not told us the hosts' totals."""
        if self._cluster.surveyed:
            return None
        hosts = [
            host
            for host in self._cluster.by_expected.descending()
            if self._is_open(host, demand) and host.match(demand).admitted
        ]
        return [(host, demand.slots) for host in hosts[: demand.hosts or demand.slots]]

    def _with_slots(
        self, hosts: Iterable[Host], job: Job, demand: Demand, size: Size, only_ours: bool
    ) -> Iterator[tuple[Host, int]]:
        view_of = capacity.after_our_jobs if only_ours else capacity.as_empty
        least_gpus = size.least_slots * demand.gpus_per_slot
        for host in hosts:
            if only_ours and host.expected_gpus + host.our_gpus < least_gpus:
                continue
            if self._is_open(host, demand):
                view = self._reservations.limit_when_empty(view_of(host, demand), host, job, demand)
                slots = capacity.slots(view, demand, self._context.settings.executor)
                if slots >= size.least_slots:
                    yield host, slots


def gpus_on_one_host(demand: Demand, size: Size) -> int:
    """The most that the gang would take of a host."""
    spread = demand.hosts or demand.per_host or demand.slots_per_host
    return -(-demand.slots // size.hosts) * demand.gpus_per_slot if spread else demand.gpus


def by_time_limit(job: Job, now: float) -> float:
    return job.ends_by


def free_at(host: Host, gpus: int, now: float, end_of: Callable[[Job, float], float]) -> float:
    """When the host will have this many GPUs free. Infinite if our jobs' ends are not enough."""
    free, at = host.expected_gpus, now
    if free < gpus:
        ends = [(end_of(job, now), task.resources.gpus) for job, task in host.tasks.values()]
        for ends_at, freed in sorted(ends):
            free, at = free + freed, max(now, ends_at)
            if free >= gpus:
                break
    return at if free >= gpus else math.inf
