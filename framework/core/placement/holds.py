"""What waiting gangs hold, and for how long."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.allocation import Allocation
from gangline.framework.core.placement.gang_size import Size
from gangline.framework.core.placement.host_hold import HostHold, Lending
from gangline.framework.core.placement.hosts_to_hold import HostChooser, by_time_limit, free_at
from gangline.framework.core.placement.reservations import Reservations
from gangline.framework.core.queueing.guesses import guessed_end
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

# The soonest hosts are chosen among this many of the emptiest. On a cluster that is not small, all
# of those are compared only every few seconds, and in between only a few.
SMALL_CLUSTER = 128
_FEW_RIVALS, _MOST_RIVALS = 3, 512
_COMPARE_ALL_S = 5
_GUESSES_LAST_S = 600
_BACKOFF_S = (5, 15)


@dataclass(slots=True)
class Hold:
    """One waiting gang's claim on hosts."""

    demand: Demand
    progress_at: float
    """When it last gained a GPU."""
    firm: bool | None = True
    """Whether it lends nothing on a guess. None while the gang preempts for these hosts."""
    allocation: Allocation = field(default_factory=list)
    by_host: dict[str, HostHold] = field(default_factory=dict)
    lending: Lending = field(default_factory=Lending)
    chosen_at: float = 0
    ended_tasks: int = 0
    """The cluster's count, when its hosts were chosen."""
    compared_at: float = 0
    revisions: list[int] = field(default_factory=list)
    """Of the cluster and of its hosts, when `by_host` was worked out."""
    most_gpus: int = 0
    backoff_until: float = 0


class Holds:
    """A host is held for one gang at a time, in queue order, so our gangs cannot deadlock.

    A gang that gains no GPU for the hold timeout backs off: it gives its offers back for a while,
    so that two hoarding frameworks cannot deadlock either. Our later jobs still may not use its
    hosts meanwhile. Each pass of the planner works the holds out again.
    """

    def __init__(self, context: Context, cluster: Cluster, reservations: Reservations) -> None:
        self._context, self._cluster, self._reservations = context, cluster, reservations
        self._chooser = HostChooser(context, cluster, reservations, self.is_open)
        self.by_job: dict[int, Hold] = {}
        self.by_host: dict[str, HostHold] = {}
        self._previous: dict[int, Hold] = {}
        self._previous_by_host: dict[str, HostHold] = {}

    def begin_pass(self) -> None:
        self._previous, self._previous_by_host = self.by_job, self.by_host
        self.by_job, self.by_host = {}, {}

    def hold(self, job: Job, demand: Demand, size: Size | None, firm: bool) -> bool:
        """Hold hosts for a gang that cannot start yet. Returns whether it did."""
        now = self._context.now
        hold = self._previous.get(job.id) or Hold(demand, progress_at=now, compared_at=now)
        if not (size and firm == hold.firm and self._is_still_best(hold, demand)):
            hold.firm = firm
            if not (allocation := self._choose(job, hold, demand, size)):
                return False
            hold.demand, hold.chosen_at, hold.ended_tasks = demand, now, self._cluster.ended_tasks
            self._take(job, hold, allocation, self._lending(hold, allocation))
        elif hold.revisions != self._revisions(hold):
            self._take(job, hold, hold.allocation, self._lending(hold, hold.allocation))
        self.by_job[job.id] = hold
        self._check_progress(hold)
        if size or not self.backing_off(hold):  # A gang too large must not block others for ever.
            self.by_host |= hold.by_host
        return True

    def hold_for_preemption(self, job: Job, demand: Demand, allocation: Allocation) -> None:
        """Hold the hosts that are being freed for a gang. Nothing is backfilled there."""
        hold = Hold(demand, self._context.now, firm=None)
        self._take(job, hold, allocation, Lending())
        self.by_job[job.id] = hold
        self.by_host |= hold.by_host

    def shift(self, step_s: float) -> None:
        for hold in self.by_job.values():
            hold.progress_at += step_s
            hold.compared_at += step_s
            hold.backoff_until = hold.backoff_until and hold.backoff_until + step_s

    def held_before(self, job: Job) -> bool:
        """Whether the job held hosts in the previous pass."""
        return job.id in self._previous

    def wanted_by_others(self, job: Job) -> set[str]:
        """The ids of the hosts that other gangs hold on a guess, in this pass or the last."""
        return {
            key
            for holds in (self._previous_by_host, self.by_host)
            for key, held in holds.items()
            if held.lending.is_guess and held.job is not job and held.job.state == "pending"
        }

    def is_open(self, host: Host, demand: Demand) -> bool:
        """Whether the host could be held: it is usable, and no earlier gang holds it."""
        now = self._context.now
        free = host.active and host.info.id not in self.by_host
        return free and host.avoid_until <= now and not host.runs_into_maintenance(demand, now)

    def lacks_only_cpus_or_memory(self, host: Host) -> bool:
        held = self.by_host[host.id]
        hold = self.by_job[held.job.id]
        slots = next(slots for each, slots in hold.allocation if each.id == host.id)
        has_gpus = held.resources.gpus == slots * hold.demand.gpus_per_slot
        offered, executor = capacity.View(host.offered), self._context.settings.executor
        return has_gpus and capacity.slots(offered, hold.demand, executor) < slots

    def keeps(self, host: Host) -> bool:
        """Whether a gang has a use for the host's offers just now."""
        held = self.by_host.get(host.id)
        if not held or self.backing_off(self.by_job[held.job.id]):
            return False
        return bool(held.resources.gpus or not held.job.demand.gpus)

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
        cluster = self._cluster
        if hold.demand != demand or hold.revisions[:1] != [cluster.version]:
            return False
        if not all(self.is_open(host, demand) for host, _ in hold.allocation):
            return False
        if not hold.firm:
            fresh = self._context.now < hold.chosen_at + _GUESSES_LAST_S
            return fresh and hold.ended_tasks == cluster.ended_tasks
        if hold.revisions != self._revisions(hold):
            return False
        least = min(host.expected_gpus for host, _ in hold.allocation)
        rivals = cluster.by_expected.descending(least + 1)
        return all(host.id in self.by_host or host.id in hold.by_host for host in rivals)

    def _choose(self, job: Job, hold: Hold, demand: Demand, size: Size | None) -> Allocation | None:
        """A firm hold moves only to emptier hosts, and never past a start that it is sure of."""
        if size is None:
            return self._chooser.for_a_gang_too_large(demand)
        now, held = self._context.now, dict(hold.allocation)
        if self.backing_off(hold) and all(self.is_open(host, demand) for host in held):
            return hold.allocation
        if hold.firm:
            emptiest = self._chooser.choose(job, demand, size)
            keeps = emptiest and self._would_start_later(job, hold, demand, emptiest)
            return hold.allocation if keeps else emptiest
        rivals = _FEW_RIVALS
        if len(self._cluster.hosts) <= SMALL_CLUSTER or now >= hold.compared_at + _COMPARE_ALL_S:
            hold.compared_at, rivals = now, _MOST_RIVALS
        soonest = self._chooser.soonest(demand, size, held, rivals)
        return self._chooser.choose(job, demand, size, soonest)

    def _would_start_later(
        self, job: Job, hold: Hold, demand: Demand, elsewhere: Allocation
    ) -> bool:
        if not hold.lending.until or hold.demand != demand:
            return False
        if not self._chooser.still_suits(job, demand, hold.allocation):
            return False
        here, there = (self._lending(hold, each).until for each in (hold.allocation, elsewhere))
        return 0 < here < (there or math.inf)

    def _lending(self, hold: Hold, allocation: Allocation) -> Lending:
        now, each = self._context.now, hold.demand.gpus_per_slot
        end_of = by_time_limit if hold.firm else guessed_end
        at = max(free_at(host, slots * each, now, end_of) for host, slots in allocation)
        waits_for_unpreemptible = any(
            sum(t.resources.gpus for j, t in host.tasks.values() if not j.demand.preemptible)
            > host.size.gpus - slots * each
            for host, slots in allocation
        )
        return Lending(at if at < math.inf else 0, not hold.firm, waits_for_unpreemptible)

    def _take(self, job: Job, hold: Hold, allocation: Allocation, lending: Lending) -> None:
        if any(host.id not in hold.by_host for host, _ in allocation):
            self._context.want_offers |= any(
                h.expected_gpus > h.offered.gpus for h, _ in allocation
            )
        demand = hold.demand
        hold.allocation, hold.lending, hold.by_host = allocation, lending, {}
        for host, slots in allocation:
            # Hold all the cpus and memory that it needs, but only the GPUs that are free now.
            needed = demand.least(slots) + self._context.settings.executor
            view = self._reservations.limit(capacity.as_offered(host, demand), host, job, demand)
            gpus = min(needed.gpus, view.resources.gpus)
            device_ids = frozenset(device.id for device in (view.devices or ())[:gpus])
            hold.by_host[host.id] = HostHold(job, replace(needed, gpus=gpus), device_ids, lending)
        hold.revisions = self._revisions(hold)

    def _check_progress(self, hold: Hold) -> None:
        context = self._context
        if self.backing_off(hold):
            return
        if hold.backoff_until:
            hold.backoff_until, hold.progress_at, hold.most_gpus = 0, context.now, 0
            context.want_offers = True
        gpus = sum(held.resources.gpus for held in hold.by_host.values())
        if gpus > hold.most_gpus:
            hold.most_gpus, hold.progress_at = gpus, context.now
        elif context.now >= self._times_out_at(hold):
            hold.backoff_until = context.now + context.random.uniform(*_BACKOFF_S)
            for host, _ in hold.allocation:
                self._cluster.expect_only_offered_gpus(host)
