"""A job's record.

The store keeps it as JSON, so never rename a field or change its meaning: an old record would
silently be read with the field's default.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.resources import Resources
from gangline.protocol.api_types import FINAL_STATES, JobStacks, Moment, State
from gangline.protocol.executor_messages import DeviceUse, Failure, RankStatus, Rendezvous
from gangline.units import counted

TaskPhase = Literal["launched", "ready", "running", "ended"]


@dataclass(frozen=True, slots=True)
class TaskHandle:
    """What never changes about a task. Code outside the core keeps this, and not the `Task`."""

    id: str
    executor_id: str
    host_id: str
    hostname: str
    agent: str
    """The agent's address and port."""
    resources: Resources


@dataclass(slots=True, kw_only=True)
class Task:
    """The part of an attempt that runs on one host."""

    id: str
    executor_id: str
    host_id: str
    hostname: str
    address: str
    agent_port: int
    ranks: int
    resources: Resources
    device_ids: tuple[str, ...] = ()
    use: tuple[DeviceUse, ...] = ()
    notes: tuple[str, ...] = ()
    phase: TaskPhase = "launched"
    succeeded: bool = False
    unreachable_at: float | None = None
    rank_statuses: tuple[RankStatus, ...] = ()
    heard_at: float | None = None
    """When `rank_statuses` arrived. An older executor sends none."""
    ssh_port: int | None = None
    """Where its SSH server listens, as its executor reports. An older executor has none."""
    pulling: str | None = None
    """The last progress of its image's pull. It means nothing once the phase has moved on."""

    @property
    def handle(self) -> TaskHandle:
        agent = f"{self.address}:{self.agent_port}"
        return TaskHandle(
            self.id, self.executor_id, self.host_id, self.hostname, agent, self.resources
        )


@dataclass(slots=True, kw_only=True)
class Attempt:
    number: int
    tasks: list[Task]
    rendezvous: Rendezvous
    launched_at: float
    ssh_seed: str | None = field(default=None, repr=False)
    script: bool = False
    """Only its first task runs the command. The others wait for steps, until they are stopped."""
    team: str | None = None
    """Its user's, at the launch."""
    borrowed_from: int | None = None
    """The waiting job that was holding one of these hosts, and may preempt it to get that back."""
    released: bool = False
    """Its executors have been told to start the ranks, so the user's code may have run."""
    withdrawn: bool = False
    """Under a quota, we gave up waiting for the offers of one of its hosts."""
    time_limit_changed: bool = False
    """The time limit has changed since the launch, so its executors have to be told."""
    started_at: float | None = None
    ended_at: float | None = None
    failure: Failure | None = None
    failed_on: tuple[str, ...] = ()
    """The names of the hosts on which `failure` began."""
    stacks: JobStacks | None = None
    """Taken when it stalled."""
    excused: bool = False
    """It did not start because of its host, and counts against no limit of the job."""

    @property
    def gpus(self) -> int:
        return sum(task.resources.gpus for task in self.tasks)

    @property
    def ranks_may_have_run(self) -> bool:
        return self.released or self.started_at is not None

    @property
    def live_tasks(self) -> list[Task]:
        return [task for task in self.tasks if task.phase != "ended"]

    @property
    def command_tasks(self) -> list[Task]:
        """Those that run the job's command, and so decide its result."""
        return self.tasks[:1] if self.script else self.tasks

    @property
    def succeeded(self) -> bool:
        return all(task.succeeded for task in self.command_tasks)

    @property
    def script_succeeded(self) -> bool:
        return self.script and self.tasks[0].succeeded

    def ranks_by_task(self) -> Iterator[tuple[Task, range]]:
        first = 0
        for task in self.tasks:
            yield task, range(first, first + task.ranks)
            first += task.ranks


@dataclass(slots=True, kw_only=True)
class Sweep:
    size: int
    max_parallel: int | None = None
    under_way: int = 0
    """Members that are queued or running."""
    ended: dict[State, int] = field(default_factory=dict)

    @property
    def tally(self) -> str:
        counts = [f"{self.ended[state]} {state}" for state in FINAL_STATES if self.ended.get(state)]
        if left := self.size - sum(self.ended.values()):
            counts.append(f"{left} to go")
        return f"{counted(self.size, 'member')}: {', '.join(counts)}"


@dataclass(slots=True, kw_only=True)
class Job:
    id: int
    user: str
    name: str
    public_name: str | None = None
    """The name that other users see, if `name` was taken from the command."""
    demand: Demand
    image_digest: str | None = None
    submitted_at: float
    priority: int = 0
    retries: int = 0
    no_requeue: bool = False
    interactive: bool = False
    stall_timeout_s: float | None = None
    retry_at: float = 0
    state: State = "pending"
    cancelling: bool = False
    skip_grace: bool = False
    """It was cancelled with `--force`."""
    ended_at: float | None = None
    attempts: list[Attempt] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)
    after: tuple[int, ...] = ()
    sweep: Sweep | None = None
    member_of: int | None = None
    gated: bool = False
    """It is kept out of the queue by `after`, or by its sweep's `max_parallel`."""
    queued_at: float = 0
    """When it stopped being gated, or when a user last retried it."""
    earlier_attempts: int = 0
    """How many attempts came before a user last retried it. They count against no limit."""

    @property
    def members(self) -> range:
        return range(self.id + 1, self.id + 1 + (self.sweep.size if self.sweep else 0))

    @property
    def sweep_or_own_id(self) -> int:
        return self.member_of or self.id

    @property
    def waiting_since(self) -> float:
        return self.queued_at or self.submitted_at

    @property
    def current_attempts(self) -> list[Attempt]:
        """Those since a user last retried it, or all if none has."""
        return self.attempts[self.earlier_attempts :]

    @property
    def failed_starts(self) -> list[Attempt]:
        """The attempts that lacked its user, directory or program, since it last ran."""
        unstarted = itertools.takewhile(lambda a: not a.started_at, reversed(self.current_attempts))
        return [a for a in unstarted if a.failure and a.failure.could_not_start][::-1]

    @property
    def finished(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def ran_s(self) -> float:
        """How long its current attempts have run, counting only those that have ended."""
        if not self.attempts or self.attempts[0].ended_at is None:  # as is usual
            return 0
        return sum(
            a.ended_at - a.launched_at for a in self.current_attempts if a.ended_at is not None
        )

    def waited_s(self, now: float) -> float:
        if not self.attempts:
            return now - self.waiting_since
        until = now if self.state == "pending" else self.attempt.launched_at
        return until - self.waiting_since - self.ran_s

    @property
    def executor_kind(self) -> tuple[str, float]:
        """The parts of Mesos's ExecutorInfo that vary by job. They must match for a reuse."""
        return self.user, self.demand.grace_s

    @property
    def stopping(self) -> bool:
        return self.cancelling or self.attempt.failure is not None or self.attempt.script_succeeded

    @property
    def ends_by(self) -> float:
        """When its time limit and grace will have freed its devices. Infinite with no limit."""
        return (self.attempt.started_at or self.attempt.launched_at) + self.demand.longest_s

    def has_task(self, task_id: str) -> bool:
        return any(task.id == task_id for attempt in self.attempts for task in attempt.tasks)

    def shift(self, step_s: float) -> None:
        """Move its times along with a step of the clock, so that no duration changes."""

        def moved(at: float | None) -> float | None:
            return at and at + step_s

        self.submitted_at += step_s
        self.queued_at, self.retry_at = moved(self.queued_at) or 0, moved(self.retry_at) or 0
        self.timeline = [Moment(moment.at + step_s, moment.what) for moment in self.timeline]
        for attempt in self.attempts:
            attempt.launched_at += step_s
            attempt.started_at, attempt.ended_at = (
                moved(attempt.started_at),
                moved(attempt.ended_at),
            )
            for task in attempt.tasks:
                task.unreachable_at, task.heard_at = (
                    moved(task.unreachable_at),
                    moved(task.heard_at),
                )


def job_of_task(task_id: str) -> int | None:
    """A task's id is JOB.ATTEMPT.HOST.NONCE. The nonce keeps it unique after a restored backup."""
    return parse_job_id(task_id.partition(".")[0])


def parse_job_id(text: str) -> int | None:
    """None unless it is a number that fits SQLite's 64 bits."""
    return int(text) if text.isdecimal() and len(text) < 19 else None
