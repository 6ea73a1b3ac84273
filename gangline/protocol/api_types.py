"""The HTTP API's responses, which are also what `--json` prints. Times are Unix seconds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gangline.protocol.executor_messages import DeviceUse, Failure, Frame, RankStatus

State = Literal["pending", "starting", "running", "succeeded", "failed", "cancelled"]
FINAL_STATES: tuple[State, ...] = ("succeeded", "failed", "cancelled")


@dataclass(frozen=True, kw_only=True)
class HostShare:
    host: str
    ranks: tuple[int, ...]
    gpus: int
    cpus: float
    memory_mib: int
    devices: tuple[str, ...]
    use: tuple[DeviceUse, ...]
    rank_statuses: tuple[RankStatus, ...] = ()
    pulling: str | None = None
    """How far the host has got, while it pulls the job's image."""
    ports: dict[str, int] = field(default_factory=dict)
    """Those of `--port`, by name. Only the job's user and admins see them."""


@dataclass(frozen=True, kw_only=True)
class StackGroup:
    """Ranks whose Python stacks are alike, or are missing for the same reason."""

    ranks: tuple[int, ...]
    frames: tuple[Frame, ...] = ()
    """The innermost first."""
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobStacks:
    summary: str
    groups: tuple[StackGroup, ...]
    """The odd ones first."""


@dataclass(frozen=True, kw_only=True)
class AttemptView:
    number: int
    launched_at: float
    started_at: float | None
    ended_at: float | None
    hosts: tuple[HostShare, ...]
    failure: Failure | None
    stacks: JobStacks | None = None
    """Where its ranks were when it stalled. Only the job's user and admins see this."""


@dataclass(frozen=True)
class Moment:
    at: float
    what: str


@dataclass(frozen=True, kw_only=True)
class JobView:
    id: int
    name: str
    user: str
    state: State
    gpus: int
    priority: int
    preemptible: bool
    time_limit_s: float | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    exit_code: int | None
    reason: str
    """One sentence on why the job is in this state."""
    warnings: tuple[str, ...]
    attempts: tuple[AttemptView, ...]
    timeline: tuple[Moment, ...]
    after: tuple[int, ...] = ()
    members: tuple[int, ...] = ()
    """For a sweep, the ids of its member jobs. A sweep has no attempts of its own."""
    member_of: int | None = None
    script: bool = False
    """Its command runs once, and all its output is rank 0's."""
    notes: tuple[str, ...] = ()
    """Notes from the executors of all attempts. Only the job's user and admins see them."""
    fields: dict[str, Any] | None = None
    """The job's fields as submitted, except those inherited from the submitter's process.

    They are included only on request, and only for the job's user and admins.
    """


@dataclass(frozen=True, kw_only=True)
class JobList:
    jobs: tuple[JobView, ...]


@dataclass(frozen=True, kw_only=True)
class Why:
    id: int
    state: State
    reason: str
    refusals: dict[str, str] = field(default_factory=dict)
    """Why the job could not use each host."""
    expected_start_at: float | None = None
    """Only for the first jobs in the queue."""
    start_is_guess: bool = False


CordonCause = Literal[
    "admin", "gpu_fault", "health_script", "quarantine", "stuck_task", "other_process"
]
"""A cordon replaces one whose cause comes later in this list."""


@dataclass(frozen=True, kw_only=True)
class Cordon:
    host: str
    device: str | None = None
    """None for the whole host."""
    reason: str = ""
    cause: CordonCause = "admin"
    until: float | None = None
    """When a quarantine ends."""
    drain_at: float | None = None
    """When the jobs that are still on the host are requeued."""


@dataclass(frozen=True, kw_only=True)
class Drain:
    cordon: Cordon | None
    """None if the host is not cordoned."""
    jobs: tuple[int, ...]
    """The jobs that are on the host, even if it cannot be reached."""
    no_requeue: tuple[int, ...]
    """Those of them that would fail at the deadline, and not be requeued."""


@dataclass(frozen=True, kw_only=True)
class HostView:
    name: str
    gpus: int
    """The number of GPUs that the agent advertises."""
    devices_found: int | None
    """None until a probe has reported."""
    setup: Literal["gpu_ids", "isolator", "count"]
    attributes: dict[str, str]
    jobs: tuple[int, ...]
    held_gpus: int
    held_for: int | None
    cordon: str | None
    problems: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ClusterView:
    hosts: tuple[HostView, ...]
    devices: tuple[dict[str, Any], ...]
    """The records of `gangline devices --json`, plus `host`, `job`, `user` and `cordon`."""
    cordons: tuple[Cordon, ...]
    """All cordons, including those on hosts that are not in the cluster at the moment."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    user: str
    gpus: int
    gpu_limit: int | None
    recent_gpu_hours: float
    """GPU hours used, decayed with a half-life of one day."""
    share: float


@dataclass(frozen=True, kw_only=True)
class GpuHours:
    name: str | None
    """Of a user or a team. None stands for the users who are in no team."""
    jobs: int
    gpu_hours: float
    failed_gpu_hours: float
    """The part of `gpu_hours` that went to attempts that failed."""
    preempted_gpu_hours: float
    """The part that went to attempts that were preempted or requeued."""


@dataclass(frozen=True, kw_only=True)
class TraceRow:
    job: int
    user: str
    submit_s: float
    duration_s: float
    gpus: int
    time_limit_s: float | None


@dataclass(frozen=True, kw_only=True)
class UserLimits:
    gpus: int | None
    queued_jobs: int
    uploads_bytes: int
    output_bytes: int


@dataclass(frozen=True, kw_only=True)
class TeamView:
    members: tuple[str, ...]
    gpus: int | None
    weight: float
    gpus_in_use: int


@dataclass(frozen=True, kw_only=True)
class LimitsView:
    file: str
    refused: str | None
    """Why the file's last edit is not in force."""
    per_user: UserLimits
    users: dict[str, UserLimits]
    """Those whose limits differ from `per_user`."""
    teams: dict[str, TeamView]
    default_time_limit_s: float | None
    max_time_limit_s: float | None
    min_run_time_s: float
    default_stall_timeout_s: float | None
    max_grace_s: float | None
    quarantine_time_s: float


@dataclass(frozen=True, kw_only=True)
class Reservation:
    id: int
    team: str
    gpus: int
    starts_at: float
    ends_at: float
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ReservationView(Reservation):
    hosts: dict[str, int]
    """Its GPUs by host. They add up to fewer than `gpus` if the cluster has lost some."""
    jobs_in_the_way: tuple[int, ...]
    """Jobs from before the reservation that may still have some of its GPUs when it begins."""


@dataclass(frozen=True, kw_only=True)
class Stray:
    task: str
    host: str


@dataclass(frozen=True, kw_only=True)
class TokenView:
    id: int
    user: str
    admin: bool
    created_at: float


@dataclass(frozen=True, kw_only=True)
class NewToken(TokenView):
    token: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class LogChunk:
    attempt: int = 0
    rank: int = 0
    offset: int = 0
    """The position of `data` in the rank's whole output. A gap means that output was discarded."""
    data: bytes = b""
    ranks: int = 0
    """The number of ranks in the attempt."""
    skipped: bool = False
    """The rank's output before `offset` is left out, as `tail` asked."""
    problem: str | None = None
    """Why some of the attempt's output is missing, or may be."""
    end: bool = False
    """True in the last chunk. A stream that ends without such a chunk was interrupted."""


@dataclass(frozen=True, kw_only=True)
class Cleaned:
    jobs: int
    """How many jobs' output was deleted."""
    output_bytes: int
    uploads_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Upload:
    upload_id: str


@dataclass(frozen=True, kw_only=True)
class Health:
    ok: bool
    problems: tuple[str, ...] = ()
