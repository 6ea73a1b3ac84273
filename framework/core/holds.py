"""Which hosts a waiting gang holds, and for how long."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from gangline.framework.core.cluster import Cluster
from gangline.framework.core.demand import Demand
from gangline.framework.core.hosts import Host
from gangline.framework.core.jobs import Job
from gangline.framework.core.placement import Placer, Reservation, Shares, pack, spread
from gangline.framework.core.resources import Resources
from gangline.framework.core.sizing import Size
from gangline.framework.core.turn import Turn

_BACKOFF_S = (5, 15)


@dataclass(slots=True)
class Hold:
    demand: Demand
    progress_at: float
    shares: Shares = field(default_factory=list)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    most_gpus: int = 0
    backoff_until: float = 0


class Holds:
    """A host is held for one gang at a time, in queue order, so our gangs cannot deadlock.

    A gang that gets no nearer for the hold timeout gives its offers back for a while, so that two
    hoarding frameworks cannot deadlock either. It keeps its hosts from our later jobs meanwhile.
    """

    def __init__(self, turn: Turn, cluster: Cluster, placer: Placer) -> None:
        self._turn, self._cluster, self._placer = turn, cluster, placer
        self.by_job: dict[int, Hold] = {}
        self._previous: dict[int, Hold] = {}

    def begin_pass(self) -> None:
        self._previous, self.by_job = self.by_job, {}
        self._placer.reservations = {}

    def hold(self, job: Job, demand: Demand, size: Size | None) -> bool:
        """Reserve hosts for a gang that cannot start yet, if there are any that it could use."""
        hold = self._previous.get(job.id) or Hold(demand, self._turn.now)
        shares = self._choose(hold, demand, size) if size else self._guess(hold, demand)
        if not shares:
            return False
        if {host for host, _ in shares} - {host for host, _ in hold.shares}:
            self._turn.want_offers |= any(h.expected_gpus > h.offered.gpus for h, _ in shares)
        hold.shares = shares
        hold.reservations = {h.id: self._placer.reservation(h, job, demand, n) for h, n in shares}
        self.by_job[job.id] = hold
        self._check_progress(hold)
        if size or not self.backing_off(hold):  # A guess must not block later jobs for ever.
            self._placer.reservations |= hold.reservations
        return True

    def keeps(self, host: Host) -> bool:
        """Whether a gang has a use for the host's offers just now."""
        reservation = self._placer.reservations.get(host.id)
        if not reservation or self.backing_off(self.by_job[reservation.job.id]):
            return False
        return bool(reservation.resources.gpus or not reservation.job.demand.gpus)

    def backing_off(self, hold: Hold) -> bool:
        return hold.backoff_until > self._turn.now

    def wake_at(self) -> float | None:
        timeout_s = self._turn.settings.hold_timeout_s
        return min(
            (h.backoff_until or h.progress_at + timeout_s for h in self.by_job.values()),
            default=None,
        )

    def _check_progress(self, hold: Hold) -> None:
        turn = self._turn
        if self.backing_off(hold):
            return
        if hold.backoff_until:
            hold.backoff_until, hold.progress_at, hold.most_gpus = 0, turn.now, 0
            turn.want_offers = True
        gpus = sum(reservation.resources.gpus for reservation in hold.reservations.values())
        if gpus > hold.most_gpus:
            hold.most_gpus, hold.progress_at = gpus, turn.now
        elif turn.now >= hold.progress_at + turn.settings.hold_timeout_s:
            hold.backoff_until = turn.now + turn.random.uniform(*_BACKOFF_S)
            for host, _ in hold.shares:  # What has not come by now went to another framework.
                host.expected_gpus = host.offered.gpus
                self._cluster.reindex(host)

    def _choose(self, hold: Hold, demand: Demand, size: Size) -> Shares | None:
        """Hosts that free up when our own jobs end, or failing that, any that are large enough."""
        if self.backing_off(hold) and all(self._open(host) for host, _ in hold.shares):
            return hold.shares
        for within_reach in (True, False):
            rooms = self._rooms(demand, size.least_slots, within_reach)
            chosen = list(itertools.islice(rooms, size.hosts))
            if sum(room for _, room in chosen) < demand.slots:  # Hosts differ in size.
                chosen = sorted([*chosen, *rooms], key=lambda entry: -entry[1])[: size.hosts]
            if len(chosen) == size.hosts and sum(room for _, room in chosen) >= demand.slots:
                return (spread if demand.hosts or demand.per_host else pack)(chosen, demand.slots)
        return None

    def _guess(self, hold: Hold, demand: Demand) -> Shares | None:
        """With totals unknown, a gang that seems too large may yet fit once more is offered."""
        if self._cluster.surveyed:
            return None
        hosts = [host for host in self._cluster.by_expected.descending() if self._open(host)]
        hosts = [host for host in hosts if host.match(demand).admitted]
        return [(host, demand.slots) for host in hosts[: demand.hosts or demand.slots]]

    def _rooms(self, demand: Demand, least: int, within_reach: bool) -> Iterator[tuple[Host, int]]:
        """Open hosts, the nearest to free first, with the slots that each will have."""
        for host in self._cluster.by_expected.descending():
            if self._open(host) and not host.runs_into_maintenance(demand, self._turn.now):
                room = self._placer.sizer.capacity(host, demand)
                if within_reach and demand.gpus_per_slot:
                    room = min(room, _reach(host).gpus // demand.gpus_per_slot)
                if room >= least:
                    yield host, room

    def _open(self, host: Host) -> bool:
        unreserved = host.id not in self._placer.reservations
        return host.active and unreserved and host.avoid_until <= self._turn.now


def _reach(host: Host) -> Resources:
    return Resources(host.expected_gpus) + host.ours
