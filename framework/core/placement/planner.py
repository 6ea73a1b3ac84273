"""One pass over the queue: start the gangs that fit, hold for the others, decline the rest."""

from collections import Counter
from dataclasses import replace

from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.lifecycle.host_probes import HostProbes
from gangline.framework.core.lifecycle.launch import Launcher
from gangline.framework.core.placement.fit import Allocation, Placer
from gangline.framework.core.placement.gpu_range import options, smallest
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.placement.preemption import Preemption
from gangline.framework.core.queueing.policy import Policy, SortKey
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job

# Hosts that free up together are offered moments apart. A job with a range waits for the rest.
_SETTLE_S = 0.25
_DEPTH = 4  # How many of the jobs that cannot start may hold or preempt in one pass.


class Planner:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        queue: Queue,
        policy: Policy,
        attempts: Attempts,
        probes: HostProbes,
    ) -> None:
        self._context, self._cluster, self._queue, self.policy = context, cluster, queue, policy
        self.placer = Placer(context, cluster)
        self.holds = Holds(context, cluster, self.placer)
        self.preemption = Preemption(context, cluster, policy, attempts, self.holds)
        self._launcher = Launcher(context, cluster, self.placer, attempts, probes)
        self._settled_at: float | None = None

    def plan(self) -> None:
        context = self._context
        self._launcher.launch_probes()
        self.holds.begin_pass()
        complete = self._walk()
        self._launcher.accept()
        if complete:
            self._settled_at = None
            self._launcher.decline(self.holds)
        if self._queue:  # Jobs grow more urgent with no event to say so.
            at = context.now + self.policy.starvation_threshold_s() / 60
            context.replan_at("holds", min(at, self.holds.wake_at()))

    def allowance(self, job: Job) -> int:
        """How many more GPUs the job's user may have."""
        return self._context.limits.gpus_for(job.user) - self.policy.accounts.users[job.user].gpus

    def _walk(self) -> bool:
        """False if it stopped to let more offers arrive."""
        for eviction in self.preemption.begin_pass():  # The room that they made is theirs.
            if found := self._fit(eviction.job):
                self._launcher.launch(eviction.job, *found)
            else:
                self.holds.pin(eviction.job, smallest(eviction.job.demand), eviction.allocation)
        # By requirements, or a queue for one kind of GPU could keep all other gangs from holding.
        waiting: Counter[tuple[str, ...]] = Counter()
        for job, sort_key in self._queue.walk():
            demand = smallest(job.demand)
            if job.id in self.holds.by_job:
                continue
            if found := self._fit(job):
                if found[0].gpus < job.demand.gpus and self._settling():
                    return False
                self._launcher.launch(job, *found)
            elif demand.gpus > self.allowance(job):
                self._queue.skip_bucket(job)
            elif waiting[demand.require] < _DEPTH and self._wait(job, sort_key, demand):
                waiting[demand.require] += 1
            else:
                self._queue.skip_demand(job)
        return True

    def _wait(self, job: Job, sort_key: SortKey, demand: Demand) -> bool:
        """Preempt or hold for a job that cannot start. Returns whether it did."""
        size = self.placer.sizer.size(demand)
        if size and (allocation := self.preemption.make_room(job, demand, size)):
            self.holds.pin(job, demand, allocation)
            return True
        return self.holds.hold(
            job, demand, size, only_if_start_known=not self.policy.may_hold(job, sort_key)
        )

    def _fit(self, job: Job) -> tuple[Demand, Allocation] | None:
        most_gpus = max(0, min(self._cluster.by_offered.gpus, self.allowance(job)))
        for demand in options(job, self._context.now, most_gpus):
            size = self.placer.sizer.size(demand)
            if size and (allocation := self.placer.fit(job, demand, size)):
                for wish in demand.prefer:  # Each is granted if it fits with those before it.
                    choosier = replace(demand, require=(*demand.require, wish))
                    if better := self.placer.fit(job, choosier, size):
                        demand, allocation = choosier, better
                return demand, allocation
        return None

    def _settling(self) -> bool:
        if self._settled_at is None:
            self._settled_at = self._context.now + _SETTLE_S
            self._context.replan_at("settled", self._settled_at)
            self._context.want_offers = True
        return self._context.now < self._settled_at
