"""Make room for a gang by stopping preemptible jobs, and only if the whole gang then fits."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.allocation import Allocation, divide
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.placement.reservations import Reservations
from gangline.framework.core.queueing.policy import Policy
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

_MOST_CANDIDATES = 128  # for each host of the gang
_SPARE_CHOICES = 6  # The search stops at this many hosts more than twice the gang's.
_MOST_UNDER_WAY = 16  # Every pass looks at each of them.
_IMAGE_CHECK_S = 30
_OFFERS_DUE_S = 10  # How long after its victims have stopped a gang waits for their hosts' offers.

_SlotsWithout = Callable[[Host, list[Job]], int]


@dataclass(slots=True)
class Eviction:
    """The jobs that are being preempted for one gang, and the hosts that it will get."""

    job: Job
    demand: Demand
    allocation: Allocation
    victims: list[Job]
    expires_at: float | None = None


class Preemption:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        policy: Policy,
        holds: Holds,
        reservations: Reservations,
    ) -> None:
        self._reservations = reservations
        self._context, self._cluster, self._policy, self._holds = context, cluster, policy, holds
        self._preemptible = context.jobs.preemptible
        self.under_way: dict[int, Eviction] = {}
        """By the id of the waiting gang, which preempts nothing more until that one has expired."""

    @property
    def is_possible(self) -> bool:
        return bool(self._preemptible) and len(self.under_way) < _MOST_UNDER_WAY

    def begin_pass(self) -> list[Eviction]:
        """Drop the evictions that are over, and return the others."""
        now = self._context.now
        for key, eviction in list(self.under_way.items()):
            stopping = any(
                v.state in ("starting", "running") and v.stopping for v in eviction.victims
            )
            if eviction.expires_at is None and not stopping:
                eviction.expires_at = now + _OFFERS_DUE_S
                self._context.replan_at(("eviction", key), eviction.expires_at)
            has_expired = eviction.expires_at is not None and eviction.expires_at <= now
            if eviction.job.state != "pending" or has_expired:
                del self.under_way[key]
        return list(self.under_way.values())

    def choose_victims(self, job: Job, demand: Demand, size: Size) -> Eviction | None:
        """Choose victims, if some would let the whole gang fit. The caller has them stopped."""
        slots_without = partial(self._slots_without, job, demand)
        by_host: dict[Host, list[Job]] = {}
        freed: dict[Host, int] = {}  # the slots that each host would have without its victims
        for host in self._likely_hosts(job, demand, size):
            if (
                host not in by_host
                and not self._is_worth_checking_first(host, job)
                and self._holds.is_open(host, demand)
            ):
                by_host[host] = self._victims_on(host, job, demand)
                slots = slots_without(host, by_host[host])
                if slots >= size.least_slots:
                    freed[host] = slots
                    if len(freed) >= 2 * size.hosts + _SPARE_CHOICES:
                        break
        even_part = -(-demand.slots // size.hosts)

        def price(host: Host) -> tuple[int, int]:
            """Prefer a host that can take an even part of the gang, then the fewest lost GPUs."""
            slots = min(even_part, freed[host])
            victims = _fewest_victims(host, slots, by_host[host], slots_without)
            return -slots, sum(victim.attempt.gpus for victim in victims)

        emptiest = sorted(freed, key=lambda host: -freed[host])[: size.hosts]
        if len(emptiest) < size.hosts or sum(freed[host] for host in emptiest) < demand.slots:
            return None
        chosen = sorted(freed, key=price)[: size.hosts]
        if sum(freed[host] for host in chosen) < demand.slots:  # Hosts differ in size.
            chosen = emptiest
        allocation = divide(demand, [(host, freed[host]) for host in chosen])
        each = {
            v.id: v for h, n in allocation for v in _fewest_victims(h, n, by_host[h], slots_without)
        }
        victims = _drop_needless(allocation, list(each.values()), each.values(), slots_without)
        if not victims:
            return None  # There is room already, and its offers are on their way.
        return Eviction(job, demand, allocation, victims)

    def begin(self, eviction: Eviction) -> None:
        self.under_way[eviction.job.id] = eviction

    def _is_worth_checking_first(self, host: Host, job: Job) -> bool:
        """It may be unable to run images. But a full host has no room for the check to find out."""
        context = self._context
        if not self._cluster.awaits_image_check(host, job.demand):
            return False
        until = max(job.waiting_since, context.connected_at or 0) + _IMAGE_CHECK_S
        if context.now < until:
            context.replan_at(("image check", job.id), until)
        return context.now < until

    def _likely_hosts(self, job: Job, demand: Demand, size: Size) -> Iterator[Host]:
        """If there is any victim: the emptiest hosts, then those of borrowers and of old jobs."""
        if demand.reserved_host_ids:
            yield from self._cluster.with_ids(demand.reserved_host_ids)
            return
        most = _MOST_CANDIDATES * size.hosts
        borrowers = itertools.islice(self._policy.accounts.borrowers(), most)
        started_by = self._context.now - self._context.limits.min_run_s
        oldest = itertools.takewhile(
            lambda each: (each.attempts[-1].started_at or 0) <= started_by,
            itertools.islice(self._preemptible.values(), most),
        )
        for place, victim in enumerate(self._victims(job, itertools.chain(borrowers, oldest))):
            if place == 0:
                yield from itertools.islice(self._cluster.by_expected.descending(1), 2 * size.hosts)
            yield from (self._cluster.hosts[task.host_id] for task in victim.attempt.live_tasks)

    def _victims_on(self, host: Host, job: Job, demand: Demand) -> list[Job]:
        """On GPUs that are reserved for the job's team, other teams' jobs have no protection."""
        running = [each for each, _ in host.tasks.values()]
        if not demand.reserved_host_ids:
            return list(self._victims(job, running))
        team_of = self._context.limits.team_of
        return [
            each
            for each in running
            if each.id in self._preemptible and not each.stopping
            if team_of(each.user) != team_of(job.user) and not self._reservations.shields(each, job)
        ]

    def _victims(self, job: Job, running: Iterable[Job]) -> Iterator[Job]:
        started_by = self._context.now - self._context.limits.min_run_s
        past_min_run = (
            each
            for each in running
            if each.id in self._preemptible and (each.attempts[-1].started_at or 0) <= started_by
        )
        for victim in self._policy.victims(job, past_min_run):
            if not (victim.stopping or self._reservations.shields(victim, against=job)):
                yield victim

    def _slots_without(self, job: Job, demand: Demand, host: Host, victims: list[Job]) -> int:
        """The slots that the host would have without these jobs."""
        executor = self._context.settings.executor
        view = capacity.without(victims, host, demand, executor)
        return capacity.slots(self._reservations.limit(view, host, job, demand), demand, executor)


def _fewest_victims(
    host: Host, slots: int, victims: list[Job], slots_without: _SlotsWithout
) -> list[Job]:
    """For one host. The largest gangs are spared first, then those that have run least."""
    order = sorted(victims, key=lambda v: (-v.attempt.gpus, -v.attempt.launched_at))
    return _drop_needless([(host, slots)], victims, order, slots_without)


def _drop_needless(
    allocation: Allocation, victims: list[Job], order: Iterable[Job], slots_without: _SlotsWithout
) -> list[Job]:
    """Drop, in `order`, each victim that the gang fits without on all the victim's hosts."""
    for victim in order:
        rest = [other for other in victims if other is not victim]
        own = {task.host_id for task in victim.attempt.tasks}
        if all(slots_without(host, rest) >= slots for host, slots in allocation if host.id in own):
            victims = rest
    return victims
