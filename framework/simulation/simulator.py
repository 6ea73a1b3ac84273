"""Replay a trace through the real core in virtual time. The core is not told jobs' durations."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from gangline.errors import InvalidRequestError
from gangline.framework.core import actions, events
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.resources import Resources
from gangline.framework.core.state.settings import Limits, Settings
from gangline.framework.simulation.trace import TracedJob
from gangline.protocol.executor_messages import Phase


@dataclass(frozen=True)
class Run:
    """The period for which one attempt ran on one node."""

    job: TracedJob
    start_s: float
    end_s: float
    node: int
    gpus: int


@dataclass(frozen=True, kw_only=True)
class Scenario:
    nodes: int
    gpus_per_node: int = 8
    preemptible: bool = False
    restart_cost_s: float = 120
    limits: Limits | None = None


def simulate(trace: Sequence[TracedJob], scenario: Scenario) -> list[Run]:
    for job in trace:
        limit = (scenario.limits or Limits()).most_gpus(job.user, scenario.preemptible)[0]
        if job.gpus > (most := min(limit, scenario.nodes * scenario.gpus_per_node)):
            raise InvalidRequestError(
                f"job {job.name} needs {job.gpus} GPUs, but can get at most {most}"
            )
    return _Simulation(sorted(trace, key=lambda job: job.submit_s), scenario).run()


class _RunningTask(NamedTuple):
    job_index: int
    """Its job's place in the trace."""
    node: int
    gpus: int
    start_s: float
    left_s: float
    """How long its job still had to run at the start."""


class _Simulation:
    """Launches and kills take no time, and only GPUs are scarce."""

    def __init__(self, trace: list[TracedJob], scenario: Scenario) -> None:
        self._trace, self._scenario = trace, scenario
        # With no other framework to give way to, a hold needs no timeout.
        settings = Settings(probe_hosts=False, executor_idle_s=0, hold_timeout_s=math.inf)
        self._core = Scheduler(settings, Random(0))
        total = self._resources(scenario.gpus_per_node)
        self._hosts = [HostInfo(str(n), str(n), total=total) for n in range(scenario.nodes)]
        self._free = [scenario.gpus_per_node] * scenario.nodes
        self._offers: dict[str, tuple[int, int]] = {}
        self._offer_ids = itertools.count()
        self._left_s = [job.duration_s for job in trace]
        self._running: dict[str, _RunningTask] = {}
        self._endings: list[tuple[float, str]] = []
        self._inbox: list[events.Event] = []
        self._runs: list[Run] = []
        self._now = trace[0].submit_s
        self._revived = False

    def run(self) -> list[Run]:
        self._inbox += [events.HostsSurveyed(tuple(self._hosts)), events.Connected()]
        self._inbox.append(events.LimitsChanged(self._scenario.limits or Limits()))
        arrived = 0
        while True:
            while self._endings and self._endings[0][0] <= self._now:
                self._end(heapq.heappop(self._endings)[1], "finished")
            while arrived < len(self._trace) and self._trace[arrived].submit_s <= self._now:
                self._inbox.append(events.JobSubmitted(self._job(arrived)))
                arrived += 1
            self._inbox.append(events.TimePassed())
            self._settle()
            if arrived == len(self._trace) and not self._core.unfinished_jobs():
                return self._runs
            times = [job.submit_s for job in self._trace[arrived : arrived + 1]]
            times += [at for at, _ in self._endings[:1]]
            wake_at = self._core.wake_at
            self._now = min(times if wake_at is None else [*times, wake_at])

    def _settle(self) -> None:
        while self._inbox:
            batch, self._inbox = self._inbox, []
            for event in batch:
                for action in self._core.handle(event, self._now):
                    self._perform(action)
            if self._revived and not self._inbox:
                self._revived = False
                self._offer()

    def _perform(self, action: actions.Action) -> None:
        match action:
            case actions.LaunchTasks(_, offer_ids, assignments):
                self._take_back(offer_ids)
                for each in assignments:
                    assert isinstance(each, actions.Assignment)
                    self._start(each.job, each.task)
                # Mesos would offer again the resources that a launch leaves unused.
                self._revived = True
            case actions.DeclineOffers(offer_ids):
                self._take_back(offer_ids)
            case actions.KillTask(task_id):
                self._end(task_id, "killed")
            case actions.Revive():
                self._revived = True

    def _offer(self) -> None:
        offers = []
        for node, gpus in enumerate(self._free):
            if gpus:
                offers.append(
                    Offer(str(next(self._offer_ids)), self._hosts[node], self._resources(gpus))
                )
                self._offers[offers[-1].id], self._free[node] = (node, gpus), 0
        self._inbox.append(events.OffersReceived(tuple(offers)))

    def _take_back(self, offer_ids: Sequence[str]) -> None:
        for node, gpus in map(self._offers.pop, offer_ids):
            self._free[node] += gpus

    def _start(self, job: Job, task: Task) -> None:
        index, node, gpus = job.id - 1, int(task.host_id), task.resources.gpus
        self._free[node] -= gpus
        self._running[task.id] = _RunningTask(index, node, gpus, self._now, self._left_s[index])
        heapq.heappush(self._endings, (self._now + self._left_s[index], task.id))
        self._inbox.append(events.TaskUpdated(task.id, task.host_id, "running"))

    def _end(self, task_id: str, phase: Phase) -> None:
        if task_id not in self._running:
            return
        index, node, gpus, start_s, had_left_s = self._running.pop(task_id)
        self._left_s[index] = had_left_s - (self._now - start_s) + self._scenario.restart_cost_s
        self._free[node] += gpus
        self._runs.append(Run(self._trace[index], start_s, self._now, node, gpus))
        self._inbox.append(events.TaskUpdated(task_id, str(node), phase))

    def _job(self, index: int) -> Job:
        traced = self._trace[index]
        demand = Demand(
            slots=traced.gpus,
            time_limit_s=traced.time_limit_s,
            preemptible=self._scenario.preemptible,
            millicpus_per_rank=1,
            memory_per_rank_mib=1,
            grace_s=0,
        )
        return Job(
            id=index + 1, user=traced.user, name="", demand=demand, submitted_at=traced.submit_s
        )

    @staticmethod
    def _resources(gpus: int) -> Resources:
        return Resources(gpus, 1000 * gpus, 1024 * gpus, ((1024, 65535),))
