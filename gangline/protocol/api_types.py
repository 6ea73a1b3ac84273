"""What the HTTP API answers, which is also what `--json` prints. Times are Unix seconds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gangline.protocol.executor_messages import DeviceUse, Failure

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


@dataclass(frozen=True, kw_only=True)
class AttemptView:
    number: int
    launched_at: float
    started_at: float | None
    ended_at: float | None
    hosts: tuple[HostShare, ...]
    failure: Failure | None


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
    """Of a sweep, which has no attempts of its own."""
    member_of: int | None = None
    notes: tuple[str, ...] = ()
    """What executors noticed, in any attempt. Only the job's user and admins see them."""
    fields: dict[str, Any] | None = None
    """As submitted, less the inherited ones. For the job's user and admins, when asked for."""


@dataclass(frozen=True, kw_only=True)
class JobList:
    jobs: tuple[JobView, ...]


@dataclass(frozen=True, kw_only=True)
class Why:
    id: int
    state: State
    reason: str
    refusals: dict[str, str] = field(default_factory=dict)
    """Why each host was passed over."""


@dataclass(frozen=True, kw_only=True)
class Cordon:
    host: str
    device: str | None = None
    """None for the whole host."""
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class HostView:
    name: str
    gpus: int
    """As the agent advertises."""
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
    """As `gangline devices --json` has them, plus `host`, `job`, `user` and `cordon`."""
    cordons: tuple[Cordon, ...]
    """Also those of hosts that are away."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    user: str
    gpus: int
    gpu_limit: int | None
    recent_gpu_hours: float
    """Each hour counts half as much for every day since."""
    share: float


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
    """Where `data` lies in all that the rank printed. A gap is output that was cut."""
    data: bytes = b""
    ranks: int = 0
    """How many the attempt has."""
    skipped: bool = False
    """The rank's output before `offset` is left out, as `tail` asked."""
    problem: str | None = None
    """Why some output could not be fetched."""
    end: bool = False
    """Marks the last chunk. A stream that stops without it was broken off."""


@dataclass(frozen=True, kw_only=True)
class ExecChunk:
    stream: Literal["stdout", "stderr"] = "stdout"
    data: bytes = b""
    problem: str | None = None
    """Why the command could not run, or was cut short."""
    exit_code: int | None = None
    """Marks the last chunk."""


@dataclass(frozen=True, kw_only=True)
class Upload:
    upload_id: str
