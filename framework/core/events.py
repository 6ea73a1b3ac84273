"""The events that the core handles. Each is named for what happened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gangline.discovery import Inventory
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.quota import AgentUsage, Quota
from gangline.framework.core.state.settings import Limits
from gangline.protocol.api_types import Cordon, Reservation, State
from gangline.protocol.executor_messages import DeviceUse, Failure, Phase, RankStatus, Stacks


@dataclass(frozen=True, slots=True)
class JobSubmitted:
    """A new job, or at start-up an unfinished one from the store."""

    job: Job
    restored: bool = False
    ended: Mapping[int, State] = field(default_factory=dict)
    """The jobs that it comes after and that have already finished."""


@dataclass(frozen=True, slots=True)
class RetryRequested:
    """A user asked to rerun a job that has ended, or some ended members of a sweep."""

    job: Job
    members: Sequence[Job] = ()
    ended: Mapping[int, State] = field(default_factory=dict)
    drop_raised_priority: bool = False
    """Set if the user is not an admin, and so could not submit a job with a priority above 0."""


@dataclass(frozen=True, slots=True)
class JobRecalled:
    """At start-up, a finished job from the store, which counts towards fair share."""

    job: Job


@dataclass(frozen=True, slots=True)
class JobChanged:
    job_id: int
    priority: int | None = None
    time_limit_s: float | None = None


@dataclass(frozen=True, slots=True)
class LimitsChanged:
    limits: Limits


@dataclass(frozen=True, slots=True)
class ReservationMade:
    """It is in the store already."""

    reservation: Reservation


@dataclass(frozen=True, slots=True)
class ReservationCancelled:
    reservation_id: int


@dataclass(frozen=True, slots=True)
class CancelRequested:
    job_id: int
    force: bool = False
    """Skip the grace period, also of a stop that has begun."""


@dataclass(frozen=True, slots=True)
class RequeueRequested:
    """Stop a gang, or a sweep's gangs, and queue them again at no cost to their retries."""

    job_id: int
    by: str


@dataclass(frozen=True, slots=True)
class StacksRequested:
    """Answered by `DeliverStacks`."""

    job_id: int
    request_id: str


@dataclass(frozen=True, slots=True)
class StacksTaken:
    stacks: Stacks


@dataclass(frozen=True, slots=True)
class Connected:
    pass


@dataclass(frozen=True, slots=True)
class Reconciled:
    """The master has answered for every task that it knows."""


@dataclass(frozen=True, slots=True)
class MaintenanceProposed:
    """An inverse offer."""

    offer_id: str
    host_id: str
    starts_at: float


@dataclass(frozen=True, slots=True)
class Disconnected:
    """The connection to the master was lost, so no offer is valid any longer."""


@dataclass(frozen=True, slots=True)
class HostsSurveyed:
    """All active agents, with their totals."""

    hosts: tuple[HostInfo, ...]
    quota: Quota | None = None
    usage: Mapping[str, AgentUsage] = field(default_factory=dict)
    """By host id. Empty without a quota."""


@dataclass(frozen=True, slots=True)
class HostLost:
    host_id: str


@dataclass(frozen=True, slots=True)
class OffersReceived:
    offers: tuple[Offer, ...]


@dataclass(frozen=True, slots=True)
class OfferRescinded:
    offer_id: str


Status = Phase | Literal["staging", "unreachable", "dropped"]
"""An executor's phases, and three that come from Mesos. `dropped` is a launch on a stale offer."""
ALIVE = ("staging", "ready", "running")


@dataclass(frozen=True, slots=True)
class TaskUpdated:
    """An update may arrive twice, or after a newer one."""

    task_id: str
    host_id: str
    status: Status
    failure: Failure | None = None
    device_ids: tuple[str, ...] = ()
    use: tuple[DeviceUse, ...] = ()
    inventory: Inventory | None = None
    executor_gone: bool = False
    notes: tuple[str, ...] | None = None
    """None in an update that Mesos made, and not the executor."""
    rank_statuses: tuple[RankStatus, ...] = ()
    filled_devices: Mapping[str, str] = field(default_factory=dict)
    health_problem: str | None = None
    ssh_port: int | None = None


@dataclass(frozen=True, slots=True)
class UseSampled:
    task_id: str
    use: tuple[DeviceUse, ...]
    rank_statuses: tuple[RankStatus, ...] = ()


@dataclass(frozen=True, slots=True)
class UploadFetched:
    """An executor has downloaded `size` bytes of its job's upload."""

    task_id: str
    size: int


@dataclass(frozen=True, slots=True)
class PullReported:
    """An executor is waiting for its job's image or, with no `progress`, has stopped waiting."""

    task_id: str
    progress: str | None


@dataclass(frozen=True, slots=True)
class InventoryKnown:
    """A host's devices are known, from the store or from a backend that needs no probe."""

    host_id: str
    inventory: Inventory
    isolated: bool = False


@dataclass(frozen=True, slots=True)
class CordonChanged:
    cordon: Cordon
    lifted: bool = False
    restored: bool = False
    """It comes from the store at start-up, and so need not be saved."""


@dataclass(frozen=True, slots=True)
class ExecutorExited:
    host_id: str
    executor_id: str


@dataclass(frozen=True, slots=True)
class ForgottenExecutorsFound:
    """The master lists executors of ours that have no task, and will never get one."""

    host_ids: Mapping[str, str]
    """By executor id."""


@dataclass(frozen=True, slots=True)
class Resumed:
    """The scheduler was paused, so updates from that time may still be on their way."""


@dataclass(frozen=True, slots=True)
class ClockStepped:
    """The clock has jumped since the last event, by this much more than the time that passed."""

    step_s: float


@dataclass(frozen=True, slots=True)
class TimePassed:
    """To be sent when the time reaches `Scheduler.wake_at`."""


Event = (
    JobSubmitted
    | RetryRequested
    | JobRecalled
    | JobChanged
    | LimitsChanged
    | ReservationMade
    | ReservationCancelled
    | CancelRequested
    | RequeueRequested
    | StacksRequested
    | StacksTaken
    | Connected
    | Reconciled
    | MaintenanceProposed
    | Disconnected
    | HostsSurveyed
    | HostLost
    | OffersReceived
    | OfferRescinded
    | TaskUpdated
    | UseSampled
    | UploadFetched
    | PullReported
    | InventoryKnown
    | CordonChanged
    | ExecutorExited
    | ForgottenExecutorsFound
    | Resumed
    | ClockStepped
    | TimePassed
)
