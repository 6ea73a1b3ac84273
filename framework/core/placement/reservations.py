"""Keep GPUs for a team between two times.

A reservation has its GPUs on particular hosts, so that a gang of that size fits. It moves to others
if those are lost, or if others will be clear in time and they will not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.capacity import View
from gangline.framework.core.placement.reserved_hosts import HostSupply, choose_hosts
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.resources import NOTHING, Resources
from gangline.protocol.api_types import Reservation, ReservationView

_ONE_GPU = Demand(slots=1)


@dataclass(slots=True, eq=False)
class _Kept:
    terms: Reservation
    gpus_by_host: dict[str, int] = field(default_factory=dict)
    secure: bool = False
    """Whether all its GPUs will be clear in time."""


class Reservations:
    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster
        self._by_id: dict[int, _Kept] = {}
        self._by_host: dict[str, list[_Kept]] = {}
        self._version: int | None = None
        """The cluster's, when every reservation was last looked at."""

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def add(self, terms: Reservation) -> None:
        self._by_id[terms.id] = _Kept(terms)
        self._set_timers(terms)
        self.reconsider()

    def remove(self, key: int) -> None:
        if kept := self._by_id.pop(key, None):
            self._move(kept, {})
            self.reconsider()

    def reconsider(self) -> None:
        self._version = None
        self._context.replan_and_revive()

    def shift(self, step_s: float) -> None:
        """A reservation goes by the calendar, so its timers go back to where they were."""
        for kept in self._by_id.values():
            self._set_timers(kept.terms)

    def begin_pass(self) -> None:
        cluster = self._cluster
        changed = self._version != cluster.version
        for kept in self._by_id.values():
            own = cluster.with_ids(kept.gpus_by_host) if changed or not kept.secure else ()
            if changed:
                kept.secure = self._is_secure(kept, own)
            if not kept.secure:
                # A host that has become clear is on offer, before any job can take it again.
                others = cluster.by_expected.descending() if changed else cluster.offering()
                supplies = (self._supply(kept, host) for host in dict.fromkeys([*own, *others]))
                self._move(kept, choose_hosts(kept.terms.gpus, supplies, kept.gpus_by_host))
                kept.secure = self._is_secure(kept, cluster.with_ids(kept.gpus_by_host))
        self._version = cluster.version

    def reservable_gpus(self, terms: Reservation) -> Iterator[int]:
        """For each host, how many it has that are not yet reserved at those times."""
        for host in list(self._cluster.by_expected.descending()):
            yield self._unreserved_gpus(_Kept(terms), host)

    def views(self) -> Iterator[ReservationView]:
        for kept in self._by_id.values():
            hosts = {h: kept.gpus_by_host[h.id] for h in self._cluster.with_ids(kept.gpus_by_host)}
            crowded = (h for h, gpus in hosts.items() if self._supply(kept, h).clear_gpus < gpus)
            in_the_way = {job.id for host in crowded for job, _ in self._outsiders(kept, host)}
            yield ReservationView(
                **vars(kept.terms),
                hosts=dict(sorted((host.name, gpus) for host, gpus in hosts.items())),
                jobs_in_the_way=tuple(sorted(in_the_way)),
            )

    def binding(self, job: Job, demand: Demand, host: Host | None = None) -> list[Reservation]:
        """Those whose GPUs the job may not use, on this host or on any."""
        if demand.preemptible:
            return []
        team, ends_by = self._team_of(job), self._context.now + demand.longest_s
        among = self._by_host.get(host.id, ()) if host else self._by_id.values()
        return [k.terms for k in among if k.terms.team != team and k.terms.starts_at < ends_by]

    def limit(self, view: View, host: Host, job: Job, demand: Demand) -> View:
        """Cut a view of the host down to what other teams' reservations leave the job."""
        if host.info.id not in self._by_host:
            return view
        return self._limit(view, host, job, demand, host.tasks.values())

    def limit_when_empty(self, view: View, host: Host, job: Job, demand: Demand) -> View:
        return self._limit(view, host, job, demand, ()) if host.info.id in self._by_host else view

    def members(self) -> dict[str, str]:
        """The team of each user whose team has a reservation."""
        teams = self._context.limits.teams
        names = {kept.terms.team for kept in self._by_id.values()} & teams.keys()
        return {user: name for name in names for user in teams[name].members}

    def teams_under_way(self) -> list[str]:
        return list(dict.fromkeys(kept.terms.team for kept in self._under_way()))

    def shields(self, running: Job, against: Job) -> bool:
        """Whether it runs within its team's reservation, where no other team may preempt it."""
        team = self._team_of(running)
        if running.attempt.tasks[0].host_id not in self._by_host or team == self._team_of(against):
            return False
        reserved = self._gpus_under_way(team)
        there = {
            job.id: job
            for host in self._cluster.with_ids(reserved)
            for job, _ in host.tasks.values()
            if self._team_of(job) == team and all(t.host_id in reserved for t in job.attempt.tasks)
        }
        left = reserved.total()
        for job in sorted(there.values(), key=lambda job: (job.attempt.launched_at, job.id)):
            if job.attempt.gpus <= left:
                if job is running:
                    return True
                left -= job.attempt.gpus
        return False

    def confine(self, demand: Demand, team: str) -> Demand | None:
        """The demand on the team's reserved GPUs alone. None if too few of those are unused."""
        reserved = self._gpus_under_way(team)
        hosts = self._cluster.with_ids(reserved)
        unused = sum(reserved[host.id] - self._gpus_of(team, host) for host in hosts)
        if demand.smallest.gpus > unused:
            return None
        slots = min(demand.slots, unused // demand.gpus_per_slot)
        return replace(demand, slots=slots, reserved_host_ids=frozenset(h.id for h in hosts))

    def _under_way(self) -> Iterator[_Kept]:
        return (kept for kept in self._by_id.values() if kept.terms.starts_at <= self._context.now)

    def _gpus_under_way(self, team: str | None) -> Counter[str]:
        own = (Counter(kept.gpus_by_host) for kept in self._under_way() if kept.terms.team == team)
        return sum(own, Counter[str]())

    def _set_timers(self, terms: Reservation) -> None:
        timers = self._context.timers
        timers.set(("reservation begins", terms.id), terms.starts_at, self.reconsider)
        timers.set(("reservation ends", terms.id), terms.ends_at, partial(self.remove, terms.id))

    def _move(self, kept: _Kept, gpus_by_host: dict[str, int]) -> None:
        if gpus_by_host == kept.gpus_by_host:
            return
        for key in kept.gpus_by_host:
            self._by_host[key].remove(kept)
            if not self._by_host[key]:
                del self._by_host[key]
        kept.gpus_by_host = gpus_by_host
        for key in gpus_by_host:
            self._by_host.setdefault(key, []).append(kept)
        self._cluster.note_changed_plans()
        self._context.want_offers = True

    def _is_secure(self, kept: _Kept, hosts: Iterable[Host]) -> bool:
        clear = (min(kept.gpus_by_host[h.id], self._supply(kept, h).clear_gpus) for h in hosts)
        return sum(clear) >= kept.terms.gpus

    def _supply(self, kept: _Kept, host: Host) -> HostSupply:
        gpus = self._unreserved_gpus(kept, host)
        team, at = kept.terms.team, max(self._context.now, kept.terms.starts_at)
        taken = self._promised(host, at, self._outsiders(kept, host), but_for=team).gpus
        clear = min(gpus, max(0, _usable_gpus(host) - taken))
        return HostSupply(host, gpus, clear, self._gpus_of(team, host))

    def _unreserved_gpus(self, kept: _Kept, host: Host) -> int:
        def overlaps(starts_at: float, ends_at: float) -> bool:
            return starts_at < kept.terms.ends_at and kept.terms.starts_at < ends_at

        if host.maintenance and overlaps(*host.maintenance):
            return 0
        others = (each for each in self._by_host.get(host.id, ()) if each is not kept)
        reserved = (o for o in others if overlaps(o.terms.starts_at, o.terms.ends_at))
        return max(0, _usable_gpus(host) - sum(each.gpus_by_host[host.id] for each in reserved))

    def _outsiders(self, kept: _Kept, host: Host) -> list[tuple[Job, Task]]:
        """Other teams' jobs that may outlast its start."""
        staying = _staying(host.tasks.values(), max(self._context.now, kept.terms.starts_at))
        return [(job, task) for job, task in staying if self._team_of(job) != kept.terms.team]

    def _limit(
        self, view: View, host: Host, job: Job, demand: Demand, tasks: Iterable[tuple[Job, Task]]
    ) -> View:
        free, whole = view.resources, replace(host.size, gpus=_usable_gpus(host))
        for terms in self.binding(job, demand, host):
            at = max(self._context.now, terms.starts_at)
            left = whole - self._promised(host, at, tasks, but_for=self._team_of(job))
            free = replace(
                free,
                gpus=min(free.gpus, left.gpus),
                millicpus=min(free.millicpus, left.millicpus),
                memory_mib=min(free.memory_mib, left.memory_mib),
            )
        return view._replace(resources=free)

    def _promised(
        self, host: Host, at: float, tasks: Iterable[tuple[Job, Task]], but_for: str | None
    ) -> Resources:
        """To jobs that may still run at that time, and to other teams' reservations."""
        used: defaultdict[str | None, Resources] = defaultdict(Resources)
        reserved: defaultdict[str | None, int] = defaultdict(int)
        for job, task in _staying(tasks, at):
            used[self._team_of(job)] += task.resources + self._context.settings.executor
        for kept in self._by_host.get(host.id, ()):
            if kept.terms.team != but_for and kept.terms.starts_at <= at < kept.terms.ends_at:
                reserved[kept.terms.team] += kept.gpus_by_host[host.id]
        for team, gpus in reserved.items():
            used[team] = used[team].at_least(_share(host, gpus))
        return sum(used.values(), NOTHING)

    def _gpus_of(self, team: str, host: Host) -> int:
        return sum(t.resources.gpus for j, t in host.tasks.values() if self._team_of(j) == team)

    def _team_of(self, job: Job) -> str | None:
        return self._context.limits.team_of(job.user)


def _staying(tasks: Iterable[tuple[Job, Task]], at: float) -> Iterator[tuple[Job, Task]]:
    return ((job, task) for job, task in tasks if job.ends_by > at and not job.demand.preemptible)


def _usable_gpus(host: Host) -> int:
    return capacity.as_empty(host, _ONE_GPU).resources.gpus


def _share(host: Host, gpus: int) -> Resources:
    """These GPUs, with the cpus and memory that go with them."""
    size, parts = host.size, max(gpus, host.size.gpus)
    return Resources(gpus, size.millicpus * gpus // parts, size.memory_mib * gpus // parts)
