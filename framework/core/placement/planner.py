"""One pass over the queue: start the gangs that fit, hold hosts for others, decline the rest."""

import itertools
import math
from collections.abc import Generator, Iterator

from msgspec.structs import replace

from gangline.framework.core.context import Context
from gangline.framework.core.placement.allocation import Allocation
from gangline.framework.core.placement.decisions import (
    Accept,
    Decision,
    Decline,
    LaunchInStages,
    Preempt,
    RetireIdleExecutors,
)
from gangline.framework.core.placement.fit import Placer
from gangline.framework.core.placement.gang_size import Sizer
from gangline.framework.core.placement.gpu_range import options
from gangline.framework.core.placement.holds import SMALL_CLUSTER, Holds
from gangline.framework.core.placement.preemption import Eviction, Preemption
from gangline.framework.core.placement.quota_budget import QuotaBudget
from gangline.framework.core.placement.reservations import Reservations
from gangline.framework.core.placement.sparing_holds import HoldSparer
from gangline.framework.core.queueing.policy import Policy, SortKey
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand, Needs
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING, Resources

# Hosts that free up together are offered moments apart. A job with a range waits for the rest.
_SETTLE_S = 0.25
_MOST_WAITING = 4  # How many gangs with the same requirements may hold or preempt in one pass.
# A search beyond the offers looks at every host. So a pass makes only this many, and one for each
# gang that holds hosts.
_MOST_QUOTA_SEARCHES = 8
_LONGEST_PAUSE_S = 600
# On a large cluster, passes are at least this far apart. Much of their work is for the jobs that
# cannot start, and would otherwise be repeated for each offer.
_LEAST_GAP_S = 0.02


class Planner:
    def __init__(self, context: Context, cluster: Cluster, queue: Queue, policy: Policy) -> None:
        self._context, self._cluster, self._queue, self.policy = context, cluster, queue, policy
        self.sizer = Sizer(cluster, context.settings.executor)
        self.reservations = Reservations(context, cluster)
        self.holds = Holds(context, cluster, self.reservations)
        self.placer = Placer(context, cluster, self.sizer, self.holds, self.reservations)
        self.preemption = Preemption(context, cluster, policy, self.holds, self.reservations)
        self._sparer = HoldSparer(context, cluster, self.placer, self.holds)
        self.budget = QuotaBudget(context, cluster, self.holds)
        self._quota_searches = 0
        self._settled_at: float | None = None
        self._planned_at = -math.inf

    def defer_if_too_soon(self) -> bool:
        """Whether it is too soon for a pass. If so, one is scheduled."""
        now, due_at = self._context.now, self._planned_at + _LEAST_GAP_S
        too_soon = self._planned_at < now < due_at and len(self._cluster.hosts) > SMALL_CLUSTER
        if too_soon:
            self._context.replan_at("next pass", due_at)
        return too_soon

    def plan(self) -> Iterator[Decision]:
        """Each decision must be applied before the next is asked for, which then builds on it."""
        self.reservations.begin_pass()
        self.holds.begin_pass()
        self.budget.begin_pass()
        self._sparer.begin_pass()
        self._quota_searches = 0
        self._planned_at = self._context.now
        if reached_end := (yield from self._follow_up_evictions()):
            for team in self.reservations.teams_under_way():
                yield from self._use_reservation(team)
            reached_end = yield from self._walk_queue()
        yield Accept(self.holds.by_host)
        if reached_end:
            self._settled_at = None
            yield from self._give_back_offers()
        if self._queue:  # Jobs grow more urgent as they wait, with no event to say so.
            at = self._context.now + min(self.policy.overdue_after_s / 60, _LONGEST_PAUSE_S)
            self._context.replan_at("holds", min(at, self.holds.wake_at()))

    def awaited(self, job: Job) -> Demand:
        """What a job that cannot start waits for: its smallest size, on one vendor's GPUs."""
        return self._awaited(job.demand)

    def could_fit(self, demand: Demand) -> bool:
        """Whether the gang, at its smallest, would fit the cluster if that were idle."""
        return self.sizer.size(self._awaited(demand)) is not None

    def shift(self, step_s: float) -> None:
        self._settled_at = self._settled_at and self._settled_at + step_s
        self._planned_at += step_s
        self.holds.shift(step_s)
        self.reservations.shift(step_s)
        for eviction in self.preemption.under_way.values():
            eviction.expires_at = eviction.expires_at and eviction.expires_at + step_s

    def gpus_left_for(self, job: Job) -> int:
        """How many more GPUs the limits of its user and its team allow."""
        accounts = self.policy.accounts
        own = self._context.limits.gpus_for(job.user) - int(accounts.users[job.user].gpus)
        return max(0, min(own, accounts.left_in_team(job)))

    def _awaited(self, demand: Demand) -> Demand:
        return self.sizer.by_vendor(demand.smallest)[0]

    def _follow_up_evictions(self) -> Generator[Decision, None, bool]:
        """A gang that has preempted others goes first, or another would take the freed hosts.

        Returns False if the pass must end here.
        """
        for eviction in self.preemption.begin_pass():
            if found := self._fit(eviction.job, self._without_borrowing(eviction.job)):
                yield self.placer.plan_launch(eviction.job, *found)
            elif staged := self._fit_beyond_offers(eviction.job):
                yield staged
                return False
            else:
                self._hold_for(eviction)
        return True

    def _without_borrowing(self, job: Job) -> Demand:
        """If a range preempted its way past its team's limit, it would be preempted back."""
        demand = job.demand
        if demand.least_slots is None or not demand.preemptible:
            return demand
        most = self.policy.accounts.left_before_borrowing(job) // demand.gpus_per_slot
        return replace(demand, slots=max(demand.smallest.slots, min(demand.slots, most)))

    def _hold_for(self, eviction: Eviction) -> None:
        demand = eviction.demand
        self.holds.hold_for_preemption(eviction.job, demand, eviction.allocation)
        if self._cluster.quota and (size := self.sizer.size(demand)):
            self.budget.set_aside_for(eviction, demand, size)

    def _use_reservation(self, team: str) -> Iterator[Decision]:
        """The team's first jobs go before all others on its reserved GPUs.

        One that has to wait ends this, so that it can hold hosts against the team's later jobs.
        """
        teams = self._context.limits.teams
        walk = self._queue.walk(teams[team].members if team in teams else ())
        for job, _ in walk:
            if job.id in self.holds.by_job:
                continue
            if not 0 < job.demand.smallest.gpus <= self.gpus_left_for(job):
                walk.skip_user()
                continue
            demand = self.reservations.confine(job.demand, team)
            if not self.could_fit(demand or job.demand):
                walk.rule_out(job.demand.needs.for_time(0))
            elif demand and (found := self._fit(job, demand)):
                if found[0].gpus < job.demand.gpus and (larger := self._fit(job, job.demand)):
                    found = max(found, larger, key=lambda each: each[0].gpus)
                yield self.placer.plan_launch(job, *found)
            elif not (demand and (yield from self._preempt(job, self._awaited(demand)))):
                return

    def _walk_queue(self) -> Generator[Decision, None, bool]:
        """Returns False if it stopped early, to let more offers arrive or to launch in stages."""
        # By requirements, or a queue for one kind of GPU could keep all other gangs from holding.
        waiting: dict[tuple[str, ...], int] = {}
        walk = self._queue.walk(groups=self.reservations.members())
        for job, sort_key in walk:
            if job.id in self.holds.by_job:
                continue
            if found := self._fit(job, job.demand):
                if found[0].gpus < job.demand.gpus:
                    if self._offers_are_settling():
                        return False
                    if staged := self._fit_beyond_offers(job, more_gpus_than=found[0].gpus):
                        yield staged
                        return False
                if allocation := self._sparer.avoid_held_hosts(job, *found):
                    yield self.placer.plan_launch(job, found[0], allocation)
                else:
                    walk.rule_out(walk.least_needs)
                continue
            demand = self.awaited(job)
            ahead = waiting.get(demand.require, 0)
            if demand.gpus > self.gpus_left_for(job):
                walk.skip_user()
            elif self._cluster.quota and self._is_beyond_quota(demand):
                walk.rule_out(demand.needs.for_time(0))
            elif staged := self._fit_beyond_offers(job):
                yield staged
                return False
            elif ahead < _MOST_WAITING and (
                yield from self._preempt_or_hold(job, sort_key, demand, ahead)
            ):
                waiting[demand.require] = ahead + 1
            elif not self._waits_only_for_other_hosts(job, demand):
                may_preempt = ahead < _MOST_WAITING and not sort_key.borrows
                walk.rule_out(self._least_that_fails(job, demand, walk.least_needs, may_preempt))
        return True

    def _least_that_fails(
        self, job: Job, awaited: Demand, least: Needs, may_preempt: bool
    ) -> Needs:
        """For a job that is stuck: the lowest needs that we can show to be of no help either."""
        own = job.demand.needs
        if own == least or self._cluster.quota:  # Under a quota, offers do not show what fits.
            return own
        if self._sparer.awaits_offers:
            return least
        shortest = own.for_time(least.longest_s)
        if self.sizer.size(awaited) is None:
            return shortest if self.could_fit(job.demand.with_needs(least)) else least
        if may_preempt and self._choose_victims(job, awaited.with_needs(least)):
            return own
        if self._fit(job, job.demand.with_needs(least)) is None:
            return least
        if self._fit(job, job.demand.with_needs(least.for_time(own.longest_s))) is None:
            return least.for_time(self._least_time_as_bad_as(own.longest_s))
        return own if self._fit(job, job.demand.with_needs(shortest)) else shortest

    def _least_time_as_bad_as(self, longest_s: float) -> float:
        """A shorter time limit helps only once it is short enough to borrow from one more hold."""
        if self._cluster.under_maintenance or self.reservations:  # These have times of their own.
            return longest_s
        now = self._context.now
        loans_s = (hold.lending.longest_loan_s(now) for hold in self.holds.by_job.values())
        return math.nextafter(max((s for s in loans_s if s < longest_s), default=0), math.inf)

    def _waits_only_for_other_hosts(self, job: Job, demand: Demand) -> bool:
        """Whether the jobs behind it may fit, since they do not keep off the hosts that it does."""
        if (plain := demand.unsteered) is demand or (size := self.sizer.size(plain)) is None:
            return False
        return not self.sizer.size(demand) or self.placer.fit(job, plain, size) is not None

    def _preempt_or_hold(
        self, job: Job, sort_key: SortKey, demand: Demand, ahead: int
    ) -> Generator[Decision, None, bool]:
        """For a job that cannot start now, behind this many that wait. Returns whether it did."""
        if sort_key.borrows:  # It gets only GPUs that are idle.
            return False
        if (yield from self._preempt(job, demand)):
            return True
        firm = self.policy.holds_firmly(job, sort_key)
        return (firm or not ahead) and self.holds.hold(job, demand, self.sizer.size(demand), firm)

    def _choose_victims(self, job: Job, demand: Demand) -> Eviction | None:
        if not self.preemption.is_possible or demand.insists:
            return None
        size = self.sizer.size(demand)
        if not (size and (eviction := self.preemption.choose_victims(job, demand, size))):
            return None
        return eviction if self.budget.suffices_after(eviction, demand, size) else None

    def _preempt(self, job: Job, demand: Demand) -> Generator[Decision, None, bool]:
        if (eviction := self._choose_victims(job, demand)) is None:
            return False
        self.preemption.begin(eviction)
        for victim in eviction.victims:
            yield Preempt(victim, by=job)
        self._hold_for(eviction)
        return True

    def _give_back_offers(self) -> Iterator[Decision]:
        unwanted = []
        for host in self._cluster.offering():
            if not self.holds.keeps(host):
                unwanted.append(host)
            elif host.idle_executors and self.holds.lacks_only_cpus_or_memory(host):
                yield RetireIdleExecutors(host)
        if unwanted:
            yield Decline(unwanted)

    def _fit(self, job: Job, asked: Demand) -> tuple[Demand, Allocation] | None:
        """The largest size at which the job could start now, and where."""
        if asked.least_slots is None and asked.gpus > self._cluster.by_offered.gpus:  # as is usual
            return None
        return self._fit_within(job, asked, self.budget.left() if self.budget.waiting else None)

    def _fit_within(
        self, job: Job, asked: Demand, budget: Resources | None
    ) -> tuple[Demand, Allocation] | None:
        most_gpus = min(self._cluster.by_offered.gpus, self.gpus_left_for(job))
        sizes = options(job, asked, self._context.now, most_gpus)
        for demand in itertools.chain.from_iterable(map(self.sizer.by_vendor, sizes)):
            size = self.sizer.size(demand)
            if size is None or (budget and not budget.covers(self.budget.needs(demand, size))):
                continue
            if allocation := self.placer.fit(job, demand, size):
                if demand.avoided_hosts:
                    elsewhere = replace(demand, excluded_hosts=demand.avoided_hosts)
                    if better := self.placer.fit(job, elsewhere, size):
                        demand, allocation = elsewhere, better
                    elif demand.insists:
                        continue
                # Each preference is granted if the gang still fits with it and the earlier ones.
                for preference in demand.prefer:
                    stricter = replace(demand, require=(*demand.require, preference))
                    if better := self.placer.fit(job, stricter, size):
                        demand, allocation = stricter, better
                return demand, allocation
        return None

    def _is_beyond_quota(self, demand: Demand) -> bool:
        size = self.sizer.size(demand)
        return size is not None and self.budget.excess(demand, size) != NOTHING

    def _fit_beyond_offers(self, job: Job, more_gpus_than: int = -1) -> LaunchInStages | None:
        """Under a quota, place the job on what is free, offered or not.

        If it lacks only quota, it is noted as waiting for that.
        """
        if self._cluster.quota is None:
            return None
        least = self.awaited(job)
        size = self.sizer.size(least)
        may_search = self._quota_searches < _MOST_QUOTA_SEARCHES or self.holds.held_before(job)
        if size is None or not may_search:
            return None
        self._quota_searches += 1
        left, free = self.budget.left(), self.budget.free_resources(least)
        with self._cluster.as_if_offered(free):
            found = self._fit_within(job, job.demand, left)
            if found is None and self.placer.fit(job, least, size):
                self.budget.waiting[job.id] = self.budget.needs(least, size)
            if found is None or found[0].gpus <= more_gpus_than:
                return None
            demand, allocation = found
            launches = [
                self.placer.plan_launch(job, d, allocation) for d in (demand, demand.frugal)
            ]
        return next(filter(None, map(self.budget.pay_for, launches)), None)

    def _offers_are_settling(self) -> bool:
        if self._settled_at is None:
            self._settled_at = self._context.now + _SETTLE_S
            self._context.replan_at("settled", self._settled_at)
            self._context.want_offers = True
        return self._context.now < self._settled_at
