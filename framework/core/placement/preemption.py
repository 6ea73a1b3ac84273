"""Make room for a gang by stopping preemptible jobs, and only if the whole gang then fits."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.placement.fit import Allocation, divide
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.queueing.policy import Policy
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

_MOST_CANDIDATES = 128  # for each host of the gang
_SPARE_CHOICES = 6
_MOST_UNDER_WAY = 16  # Every pass looks at each of them.
_OFFERS_DUE_S = 10


@dataclass(slots=True)
class Eviction:
    job: Job
    allocation: Allocation
    victims: list[Job]
    expires_at: float | None = None


class Preemption:
    def __init__(
        self, context: Context, cluster: Cluster, policy: Policy, attempts: Attempts, holds: Holds
    ) -> None:
        self._context, self._cluster, self._policy = context, cluster, policy
        self._attempts, self._holds = attempts, holds
        self.under_way: dict[int, Eviction] = {}
        """By the job that they are for. It preempts nothing more until its own has expired."""

    def begin_pass(self) -> list[Eviction]:
        now = self._context.now
        for key, eviction in list(self.under_way.items()):
            stopping = any(
                v.state in ("starting", "running") and v.stopping for v in eviction.victims
            )
            if eviction.expires_at is None and not stopping:
                eviction.expires_at = now + _OFFERS_DUE_S
                self._context.replan_at(("eviction", key), eviction.expires_at)
            if eviction.job.state != "pending" or (eviction.expires_at or now + 1) <= now:
                del self.under_way[key]
        return list(self.under_way.values())

    def make_room(self, job: Job, demand: Demand, size: Size) -> Allocation | None:
        if not self._attempts.preemptible or len(self.under_way) >= _MOST_UNDER_WAY:
            return None
        by_host: dict[Host, list[Job]] = {}
        rooms: dict[Host, int] = {}
        for host in self._likely_hosts(job, size):
            if host not in by_host and self._holds.is_open(host, demand):
                by_host[host] = list(self._victims(job, (each for each, _ in host.tasks.values())))
                if (room := self._room(host, demand, by_host[host])) >= size.least_slots:
                    rooms[host] = room
                    if len(rooms) >= 2 * size.hosts + _SPARE_CHOICES:
                        break
        share = -(-demand.slots // size.hosts)

        def price(host: Host) -> tuple[int, int]:
            victims = self._fewest(host, demand, min(share, rooms[host]), by_host[host])
            return -min(share, rooms[host]), sum(victim.attempt.gpus for victim in victims)

        roomiest = sorted(rooms, key=lambda host: -rooms[host])[: size.hosts]
        if len(roomiest) < size.hosts or sum(rooms[host] for host in roomiest) < demand.slots:
            return None
        chosen = sorted(rooms, key=price)[: size.hosts]
        if sum(rooms[host] for host in chosen) < demand.slots:  # Hosts differ in size.
            chosen = roomiest
        allocation = divide(demand, [(host, rooms[host]) for host in chosen])
        each = {v.id: v for h, n in allocation for v in self._fewest(h, demand, n, by_host[h])}
        victims = self._sparing(allocation, demand, list(each.values()), order=each.values())
        if not victims:
            return None  # There is room already, and its offers are on their way.
        for victim in victims:
            self._attempts.preempt(victim, job)
        self.under_way[job.id] = Eviction(job, allocation, victims)
        return allocation

    def _likely_hosts(self, job: Job, size: Size) -> Iterator[Host]:
        """The emptiest, and those of the longest running victims. None if there is no victim."""
        oldest = itertools.islice(
            self._attempts.preemptible.values(), _MOST_CANDIDATES * size.hosts
        )
        for place, victim in enumerate(self._victims(job, oldest)):
            if place == 0:
                yield from itertools.islice(self._cluster.by_expected.descending(1), 2 * size.hosts)
            yield from (self._cluster.hosts[task.host_id] for task in victim.attempt.live_tasks)

    def _victims(self, job: Job, running: Iterable[Job]) -> Iterator[Job]:
        ripe_by = self._context.now - self._context.limits.min_run_s
        ripe = (
            each
            for each in running
            if each.id in self._attempts.preemptible
            and (each.attempts[-1].started_at or 0) <= ripe_by
        )
        return (victim for victim in self._policy.victims(job, ripe) if not victim.stopping)

    def _fewest(self, host: Host, demand: Demand, slots: int, victims: list[Job]) -> list[Job]:
        """Spare whoever can be spared: the largest gangs first, then those that have run least."""
        order = sorted(victims, key=lambda v: (-v.attempt.gpus, -v.attempt.launched_at))
        return self._sparing([(host, slots)], demand, victims, order)

    def _sparing(
        self, allocation: Allocation, demand: Demand, victims: list[Job], order: Iterable[Job]
    ) -> list[Job]:
        """Less each in turn that the allocation fit without. A victim leaves all of its hosts."""
        for victim in order:
            rest = [other for other in victims if other is not victim]
            own = {task.host_id for task in victim.attempt.tasks}
            if all(self._room(h, demand, rest) >= n for h, n in allocation if h.id in own):
                victims = rest
        return victims

    def _room(self, host: Host, demand: Demand, victims: list[Job]) -> int:
        """The slots that the host would have without these jobs."""
        match, executor = host.match(demand), self._context.settings.executor
        if not match.admitted:
            return 0
        gone = {victim.id for victim in victims}
        gpus, millicpus, memory_mib = host.expected_gpus, host.size.millicpus, host.size.memory_mib
        busy: list[str] = []
        for job, task in host.tasks.values():
            if job.id in gone:
                gpus += task.resources.gpus
            else:
                millicpus -= task.resources.millicpus + executor.millicpus
                memory_mib -= task.resources.memory_mib + executor.memory_mib
                busy += task.device_ids
        if match.devices is not None:
            gpus = min(gpus, sum(device.id not in busy for device in match.devices))
        free = replace(host.size, gpus=gpus, millicpus=millicpus, memory_mib=memory_mib)
        return demand.slots_in(free, executor)
