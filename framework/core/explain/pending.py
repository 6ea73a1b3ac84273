"""Put the planner's verdicts on a pending job into words."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gangline.framework.core.context import Context
from gangline.framework.core.explain.unschedulable import (
    amounts,
    beyond_quota,
    cluster_misfit,
    host_misfit,
)
from gangline.framework.core.lifecycle.dependencies import Dependencies
from gangline.framework.core.placement.fit import Refusal
from gangline.framework.core.placement.holds import Hold
from gangline.framework.core.placement.planner import Planner
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING
from gangline.protocol.api_types import Reservation
from gangline.units import counted, format_seconds, listed, named_jobs

UNNAMED_GPU = "another framework holds one of its GPUs without naming it in gpu_ids"
_MAINTENANCE = "maintenance is scheduled, and the job has no --time-limit that ends before it"


class Explainer:
    def __init__(
        self, context: Context, cluster: Cluster, planner: Planner, dependencies: Dependencies
    ) -> None:
        self._context, self._cluster = context, cluster
        self._planner, self._dependencies = planner, dependencies
        self._placer, self._holds, self._sizer = planner.placer, planner.holds, planner.sizer
        self._shared_obstacles: dict[Demand, str | None] = {}

    def forget(self) -> None:
        """Call this before each event. Until then, jobs of one shape share their explanation."""
        self._shared_obstacles.clear()

    def sentence(self, job: Job) -> str:
        if awaited := self._dependencies.awaited.get(job.sweep_or_own_id):
            return f"waits for {named_jobs(list(awaited))} to succeed"
        if job.sweep:
            return job.sweep.tally
        if job.gated:
            return f"waits for its turn under the --max-parallel of sweep {job.member_of}"
        demand = self._planner.awaited(job)
        needs = f"needs {counted(demand.gpus, 'GPU') if demand.gpus else amounts(demand.least(1))}"
        if job.demand.least_slots is not None:
            needs += " or more"
        if demand.hosts and demand.hosts > 1:
            needs += f" on {demand.hosts} hosts"
        if demand.slots_per_host and demand.slots > demand.slots_per_host:
            needs += f", {demand.slots_per_host * demand.gpus_per_slot} on each host"
        if demand.require:
            needs += f" with {listed(demand.require)}"
        if demand.excluded_hosts:
            needs += f", not on {listed(demand.excluded_hosts)}, where it failed"
        sentence = f"{needs}; {self._obstacle(job, demand)}"
        if reserved := self._reserved_against(job, demand):
            sentence += f"; {reserved}"
        if job.demand.least_slots == 0:
            left_s = max(0, job.waiting_since + demand.patience_s - self._context.now)
            sentence += f"; it does without GPUs in {format_seconds(left_s)}"
        return sentence

    def refusals(self, job: Job) -> Iterator[tuple[str, str] | None]:
        """For each host, its name and why the gang cannot start ranks there, or None if it can.

        Events may be handled between two hosts.
        """
        if job.gated or job.sweep:
            return
        demand = self._planner.awaited(job)
        size = self._sizer.size(demand)
        for host in list(self._cluster.by_expected.descending()):
            verdict = self._placer.free_slots(host, job, demand, size.least_slots if size else 1)
            if isinstance(verdict, Refusal) and host.active:
                yield host.name, self._refusal(host, job, demand, verdict)
            else:
                yield None

    def _obstacle(self, job: Job, demand: Demand) -> str:
        if job.retry_at > self._context.now:
            return job.timeline[-1].what
        if self._context.connected_at is None:
            return "the scheduler is not connected to the Mesos master"
        if demand.gpus > self._planner.gpus_left_for(job):
            return self._limit_reached(job, demand)
        if demand.insists:
            avoided = listed(demand.avoided_hosts)
            return f"waiting a little for other hosts than {avoided}, where it failed"
        if eviction := self._planner.preemption.under_way.get(job.id):
            return f"preempting {named_jobs([victim.id for victim in eviction.victims])}"
        if shortage := self._quota_shortage(job, demand):
            return shortage
        if hold := self._holds.by_job.get(job.id):
            return self._holding(job, hold)
        if self._planner.policy.accounts.would_borrow(job) and self._sizer.size(demand):
            team = self._context.limits.team_of(job.user)
            return f"it would take team {team} past its limit, so it waits for idle GPUs"
        if demand not in self._shared_obstacles:
            self._shared_obstacles[demand] = self._shared_obstacle(demand)
        if obstacle := self._shared_obstacles[demand]:
            return obstacle
        return job.timeline[-1].what if job.attempts else "waiting for a host that it may use"

    def _limit_reached(self, job: Job, demand: Demand) -> str:
        limits, accounts = self._context.limits, self._planner.policy.accounts
        team = limits.team_of(job.user)
        if team and demand.gpus > accounts.left_in_team(job):
            return (
                f"team {team} may use only {limits.teams[team].gpus} at a time, "
                "and more only with --preemptible"
            )
        return f"{job.user} may use only {limits.gpus_for(job.user)} at a time"

    def _reserved_against(self, job: Job, demand: Demand) -> str | None:
        if not (binding := self._planner.reservations.binding(job, demand)):
            return None
        first = min(binding, key=lambda each: each.starts_at)
        left_s = first.starts_at - self._context.now - demand.grace_s
        way = f" or a --time-limit under {format_seconds(left_s)}" if left_s > 0 else ""
        more = f" ({counted(len(binding) - 1, 'more reservation')} too)" if binding[1:] else ""
        return f"{self._reservation(first)}, so this job needs --preemptible{way}{more}"

    def _reservation(self, terms: Reservation) -> str:
        now = self._context.now
        when = f"for another {format_seconds(terms.ends_at - now)}"
        if terms.starts_at > now:
            when = f"starting in {format_seconds(terms.starts_at - now)}"
        gpus = counted(terms.gpus, "GPU")
        return f"reservation {terms.id} keeps {gpus} for team {terms.team} {when}"

    def _shared_obstacle(self, demand: Demand) -> str | None:
        """What stands in the way of every job of this shape."""
        if not self._cluster.kinds.groups:
            return "the cluster has no agents" if self._cluster.surveyed else "waiting for offers"
        if self._sizer.size(demand) is None:
            demand = replace(demand, vendor=None)
            if self._sizer.size(demand):
                return "it fits only on GPUs of several vendors, which --mix-vendors would allow"
            kinds = [host for host, _ in self._cluster.representatives(demand)]
            why = cluster_misfit(demand, kinds, self._sizer, self._context.settings.executor)
            return f"it cannot fit this cluster, {why}"
        if any(
            host.runs_into_maintenance(demand, self._context.now)
            for host in self._cluster.under_maintenance.values()
        ):
            return _MAINTENANCE
        if self._holds.by_job:
            return f"waiting behind {named_jobs(list(self._holds.by_job))}"
        return None

    def _quota_shortage(self, job: Job, demand: Demand) -> str | None:
        quota, size, budget = self._cluster.quota, self._sizer.size(demand), self._planner.budget
        if quota is None or size is None:
            return None
        if budget.excess(demand, size) != NOTHING:
            return beyond_quota(quota, budget.needs(demand, size))
        if job.id not in budget.waiting:
            return None
        earlier = list(itertools.takewhile(lambda key: key != job.id, budget.waiting))
        behind = f", behind {named_jobs(earlier)}" if earlier else ""
        return f"waiting for other jobs to free some of role {quota.role}'s Mesos quota{behind}"

    def _holding(self, job: Job, hold: Hold) -> str:
        if self._holds.backing_off(hold):
            pause = format_seconds(hold.backoff_until - self._context.now)
            timeout = format_seconds(self._context.settings.hold_timeout_s)
            return (
                f"gained no GPU in {timeout}, so leaves its offers to other frameworks for {pause}"
            )
        held, awaited = [], []
        in_the_way: defaultdict[str, list[str]] = defaultdict(list)
        for host, slots in hold.allocation:
            if gpus := hold.by_host[host.id].resources.gpus:
                held.append(f"{gpus} on {host.name}")
            verdict = self._placer.free_slots(host, job, hold.demand, slots)
            if verdict == Refusal.BEING_PROBED:
                awaited.append(f"a probe of {host.name}")
            elif verdict == Refusal.IMAGES_UNCHECKED and not host.tasks:
                awaited.append(f"a check that {host.name} can run images")
            elif isinstance(verdict, Refusal):
                jobs = [other.id for other, _ in host.tasks.values()]
                in_the_way[named_jobs(jobs) if jobs else "an offer"].append(host.name)
        awaited += [f"{what} on {listed(hosts)}" for what, hosts in in_the_way.items()]
        parts = [f"holding {listed(held)}"] if held else []
        sentence = ", ".join([*parts, f"waiting for {listed(awaited or ['offers'])}"])
        if hold.firm and (left_s := hold.lending.until - self._context.now) > 0:
            sentence += f"; expected to start within {format_seconds(left_s)}"
        return sentence

    def _refusal(self, host: Host, job: Job, demand: Demand, refusal: Refusal) -> str:
        jobs = [other.id for other, _ in host.tasks.values()]
        running = f", running {named_jobs(jobs)}" if jobs else ""
        match refusal:
            case Refusal.UNFIT:
                return host_misfit(demand, host)
            case Refusal.MAINTENANCE:
                return _MAINTENANCE
            case Refusal.BEING_PROBED:
                return "its devices are being probed"
            case Refusal.IMAGES_UNCHECKED:
                return f"not yet known to be able to run images{running}"
            case Refusal.AVOIDED:
                pause = format_seconds(host.avoid_until - self._context.now)
                return f"avoided for {pause}, after a gang failed to start there"
            case Refusal.NOT_OFFERED:
                return f"nothing on offer that a waiting gang can use{running}"
            case Refusal.UNNAMED_GPU_IN_USE:
                return UNNAMED_GPU
            case Refusal.RESERVED:
                return self._reservation(self._planner.reservations.binding(job, demand, host)[0])
            case Refusal.HELD:
                return f"held for job {self._holds.by_host[host.id].job.id}"
            case Refusal.BUSY:
                return f"only {amounts(host.offered)} free{running}"
