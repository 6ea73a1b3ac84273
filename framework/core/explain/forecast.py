"""When the first jobs in the queue are expected to start."""

import itertools
from typing import NamedTuple

from gangline.framework.core.context import Context
from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.allocation import divide
from gangline.framework.core.placement.hosts_to_hold import gpus_on_one_host
from gangline.framework.core.placement.planner import Planner
from gangline.framework.core.queueing.guesses import age_s, guess_s, guessed_end
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job

_FIRST_JOBS, _MOST_LOOKED_AT = 10, 200
_EMPTIEST_HOSTS = 128
_LEAST_RUN_S = 60


class ExpectedStart(NamedTuple):
    at: float
    is_guess: bool
    """Otherwise time limits make it the latest start, unless a job that goes first arrives."""


class Forecast:
    """Places the first jobs in turn, each on the hosts that are guessed to be free soonest."""

    def __init__(self, context: Context, cluster: Cluster, queue: Queue, planner: Planner) -> None:
        self._context, self._cluster, self._queue, self._planner = context, cluster, queue, planner

    def start_of(self, wanted: Job) -> ExpectedStart | None:
        """None unless it is one of the first jobs, and waits only for GPUs."""
        planner, hold = self._planner, self._planner.holds.by_job.get(wanted.id)
        if wanted.id in planner.preemption.under_way or self._context.connected_at is None:
            return None
        if hold and hold.firm and hold.lending.until > self._context.now:
            return ExpectedStart(hold.lending.until, is_guess=False)
        held = self._cluster.with_ids(planner.holds.by_host)
        emptiest = itertools.islice(self._cluster.by_expected.descending(), _EMPTIEST_HOSTS)
        free_at = {host: self._free_times(host) for host in (*held, *emptiest)}
        placed, walk = 0, self._queue.walk()
        for job, _ in itertools.islice(walk, _MOST_LOOKED_AT):
            demand = planner.awaited(job)
            within_limits = 0 < demand.gpus <= planner.gpus_left_for(job)
            at = self._place(job, demand, free_at) if within_limits else None
            if job is wanted:
                return None if at is None else ExpectedStart(at, is_guess=True)
            if at is None:
                walk.skip_user()
            elif (placed := placed + 1) == _FIRST_JOBS:
                break
        return None

    def _free_times(self, host: Host) -> list[float]:
        """For each GPU that is free or ours, when it will be free. The soonest come first."""
        now = self._context.now
        times = [now] * host.expected_gpus
        for job, task in host.tasks.values():
            end = guessed_end(job, now)
            if self._planner.policy.jobs_are_short:
                end = min(end, now + self._short_run_s(age_s(job, now)))
            times += [max(now, end)] * task.resources.gpus
        return sorted(times)

    def _short_run_s(self, ran_s: float) -> float:
        """The usual guess is hours too long where jobs last minutes."""
        typical_s = self._planner.policy.accounts.typical_age_s(self._context.now)
        return max(ran_s, 2 * typical_s, _LEAST_RUN_S)

    def _place(self, job: Job, demand: Demand, free_at: dict[Host, list[float]]) -> float | None:
        """Returns its start, and marks its GPUs as taken until its guessed end."""
        planner, executor = self._planner, self._context.settings.executor
        if (size := planner.sizer.size(demand)) is None:
            return None
        most_slots = gpus_on_one_host(demand, size) // demand.gpus_per_slot
        options = []
        for host, times in free_at.items():
            view = capacity.after_our_jobs(host, demand)
            view = planner.reservations.limit_when_empty(view, host, job, demand)
            slots = min(capacity.slots(view, demand, executor), most_slots)
            if slots >= size.least_slots and not host.runs_into_maintenance(demand, times[0]):
                options.append((times[slots * demand.gpus_per_slot - 1], host, slots))
        options.sort(key=lambda option: (-option[2], option[0]))
        chosen = [(host, slots) for _, host, slots in options[: size.hosts]]
        if len(chosen) < size.hosts or sum(slots for _, slots in chosen) < demand.slots:
            return None
        parts = [(free_at[h], slots * demand.gpus_per_slot) for h, slots in divide(demand, chosen)]
        at = max(times[gpus - 1] for times, gpus in parts)
        run_s = guess_s(0, demand.longest_s)
        if planner.policy.jobs_are_short:
            run_s = min(run_s, self._short_run_s(0))
        for times, gpus in parts:
            times[:] = sorted([*times[gpus:], *[at + run_s] * gpus])
        return at
