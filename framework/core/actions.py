"""What the core asks for. Every `SaveJob` is committed before any other action is carried out.

`SaveJob` and `LaunchTasks` refer to the core's own jobs. They may be read on the scheduler's thread
until the action has been carried out, and must not be changed or kept.
"""

from dataclasses import dataclass

from gangline.discovery import Inventory
from gangline.framework.core.state.jobs import Attempt, Job, Task, TaskHandle
from gangline.protocol.api_types import Cordon, JobStacks


@dataclass(frozen=True, slots=True)
class SaveJob:
    job: Job


@dataclass(frozen=True, slots=True)
class SaveInventory:
    host_id: str
    inventory: Inventory
    isolated: bool


@dataclass(frozen=True, slots=True)
class SaveCordon:
    cordon: Cordon
    lifted: bool = False


@dataclass(frozen=True, slots=True)
class Warn:
    message: str


@dataclass(frozen=True, slots=True)
class Assignment:
    job: Job
    attempt: Attempt
    host_index: int
    eligible_ids: tuple[str, ...] | None

    @property
    def task(self) -> Task:
        return self.attempt.tasks[self.host_index]


@dataclass(frozen=True, slots=True)
class ProbeOrCheck:
    task: Task
    timeout_factor: int = 1
    start_check: Assignment | None = None
    """A task that could not start, to be checked on this host instead of probing its devices."""
    health_script: str | None = None
    """To be run instead."""
    image_check: bool = False


@dataclass(frozen=True, slots=True)
class LaunchTasks:
    """One ACCEPT. What the tasks leave of the offers goes back, to be offered again."""

    host_id: str
    offer_ids: tuple[str, ...]
    assignments: tuple[Assignment | ProbeOrCheck, ...]


@dataclass(frozen=True, slots=True)
class StartRanks:
    task: TaskHandle


@dataclass(frozen=True, slots=True)
class TellTimeLimit:
    task: TaskHandle
    time_limit_s: float


@dataclass(frozen=True, slots=True)
class AskForStacks:
    task: TaskHandle
    request_id: str


@dataclass(frozen=True, slots=True)
class DeliverStacks:
    request_id: str
    stacks: JobStacks


@dataclass(frozen=True, slots=True)
class KillTask:
    task_id: str
    host_id: str
    grace_s: float | None = None
    """Set if it is to be shorter than the job's own."""


@dataclass(frozen=True, slots=True)
class RetireExecutor:
    executor_id: str
    host_id: str


@dataclass(frozen=True, slots=True)
class DeclineOffers:
    offer_ids: tuple[str, ...]
    refuse_s: float


@dataclass(frozen=True, slots=True)
class AnswerInverseOffer:
    offer_id: str
    accept: bool


@dataclass(frozen=True, slots=True)
class Revive:
    pass


@dataclass(frozen=True, slots=True)
class LimitOffers:
    """Ask for offers from this host only, or with None from all again."""

    hostname: str | None


@dataclass(frozen=True, slots=True)
class Suppress:
    pass


@dataclass(frozen=True, slots=True)
class Reconcile:
    """Ask the master for the state of these tasks or, if there are none, of all of ours."""

    tasks: tuple[TaskHandle, ...]


@dataclass(frozen=True, slots=True)
class InspectStray:
    """A live task belongs to no unfinished job. Look in the store for a finished one."""

    task_id: str
    host_id: str


Action = (
    SaveJob
    | SaveInventory
    | SaveCordon
    | Warn
    | LaunchTasks
    | StartRanks
    | TellTimeLimit
    | AskForStacks
    | DeliverStacks
    | KillTask
    | RetireExecutor
    | DeclineOffers
    | AnswerInverseOffer
    | Revive
    | LimitOffers
    | Suppress
    | Reconcile
    | InspectStray
)
