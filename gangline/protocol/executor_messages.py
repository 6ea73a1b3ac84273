"""The messages between the scheduler and an executor.

Executors keep running while the scheduler is upgraded, so the two may be different releases. The
only change allowed is therefore to add a field with a default. Raise `version` only for a `Launch`
that an older executor would misread, so that it refuses the launch instead.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from gangline.protocol import codec

VERSION = 3
"""The newest `Launch` version that this executor can run.

Version 2 added `warning_signal` and `jax`, and version 3 `image`, `script`, `interactive` and
`named_ports`.
"""


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    """Where the ranks find each other: rank 0's host, and ports taken from that host's offer."""

    address: str
    torch_port: int
    horovod_port: int
    secret: str


@dataclass(frozen=True, kw_only=True)
class RegistryLogin:
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Image:
    name: str
    """As `--image` takes it."""
    digest: str | None
    """None only for an archive that the submitter could not read."""
    login: RegistryLogin | None = None
    mounts: tuple[str, ...] = ()
    """As `--mount` takes them."""
    site_mounts: tuple[str, ...] = ()
    """The admin's, which a host leaves out if it lacks them."""


@dataclass(frozen=True, kw_only=True)
class ScriptHost:
    """What a script needs to know of a host in order to start steps there."""

    address: str
    ssh_port: int
    step_ports: tuple[int, ...]
    """Offered ports, for steps' rendezvous."""


Interactive = Literal["input", "terminal"]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The part of a gang that runs on one host. It is sent in the Mesos task's `data` field."""

    version: int = 1
    """The oldest protocol version that has every feature that this job needs."""
    task_id: str
    job_id: int
    attempt: int
    user: str | None = None
    command: tuple[str, ...]
    """Empty for the image's own."""
    image: Image | None = None
    directory: str | None = None
    upload_id: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """The job's `env` and its secrets."""
    inherited_env: dict[str, str] | None = None
    umask: int | None = None
    soft_limits: dict[str, int] = field(default_factory=dict)
    """The submitter's soft resource limits, as `gangline.resource_limits` reads them."""
    per_host: bool = False
    ranks_by_host: tuple[int, ...]
    hostnames: tuple[str, ...] = ()
    gpus_by_host: tuple[int, ...] = ()
    host_index: int
    address: str
    gpus: int
    device_ids: tuple[str, ...] = ()
    """The devices that the scheduler chose. The executor takes them if they are free."""
    eligible_ids: tuple[str, ...] | None = None
    """The devices that the executor may take instead, if those in `device_ids` are not free.

    None if the scheduler does not know this host's devices.
    """
    probe_user: str | None = None
    """The user that probes run as, whose record of this host's devices the executor may use."""
    visible: Literal["gang", "rank", "all"] = "gang"
    cpus: float
    cpus_per_rank: float | None = None
    """None unless the job specified it."""
    memory_mib: int = 0
    rendezvous: Rendezvous
    workers: tuple[str, ...] = ()
    """For TensorFlow: each rank's address and port."""
    jax: bool = False
    grace_s: float
    time_limit_s: float | None = None
    warning_signal: str | None = None
    """A signal, such as SIGUSR1, to send `warning_lead_s` before the time limit."""
    warning_lead_s: float = 0
    output: str | None = None
    output_shared_with_other_jobs: bool = False
    wait_for_go: bool = False
    """Wait for `Go` even if the gang has only one host, which would otherwise start at once."""
    ssh_seed: str | None = field(default=None, repr=False)
    """The attempt's SSH keys follow from it. An older scheduler sends none."""
    ssh_port: int | None = None
    """An offered port for the task's SSH server. None if the host had none to spare."""
    named_ports: dict[str, int] = field(default_factory=dict)
    script: tuple[ScriptHost, ...] = ()
    """For a job with `--script`, each host of the gang."""
    interactive: Interactive | None = None
    """What rank 0 gets from the client that attaches to it."""
    detach_timeout_s: float = 0

    @property
    def ranks(self) -> range:
        first = sum(self.ranks_by_host[: self.host_index])
        return range(first, first + self.ranks_by_host[self.host_index])

    @property
    def world_size(self) -> int:
        return sum(self.ranks_by_host)

    @property
    def ranks_with_command(self) -> range:
        """The ranks that run the job's command here. A script runs once, as rank 0."""
        return range(0 if self.host_index else 1) if self.script else self.ranks

    @property
    def awaits_client(self) -> bool:
        return self.interactive is not None and self.host_index == 0


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A task that reports the host's devices, or makes one of the checks below instead.

    An older executor ignores a check, and so answers with an inventory.
    """

    version: int = VERSION
    task_id: str
    probe: bool = True
    timeout_factor: int = 1
    """How many times longer than usual to wait for each driver."""
    start_check: Launch | None = None
    """Check that this job's user, directory and program are there, and run nothing."""
    health_script: str | None = None
    """Run this program of the admin's. The task finishes, with any verdict in `health_problem`."""
    image_check: bool = False
    """Check that containers work here. If they do not, the task fails with the reason."""


def decode_task(data: bytes) -> Launch | Probe:
    fields = codec.decode(data, dict[str, Any])
    return codec.convert(fields, Probe) if "probe" in fields else codec.convert(fields, Launch)


@dataclass(frozen=True, kw_only=True)
class Go:
    """Every host is ready: start the ranks."""

    kind: Literal["go"] = "go"
    version: int = VERSION
    task_id: str


@dataclass(frozen=True, kw_only=True)
class SetTimeLimit:
    """The job's time limit has changed since launch, so reschedule its warning signal."""

    kind: Literal["time_limit"] = "time_limit"
    task_id: str
    time_limit_s: float


@dataclass(frozen=True, kw_only=True)
class Exec:
    """Run a command alongside a rank. It is only for executors that have no SSH server.

    The scheduler repeats this message to say that a client is still reading the command's output.
    """

    kind: Literal["exec"] = "exec"
    task_id: str
    exec_id: str
    rank: int
    command: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ExecChunk:
    stream: Literal["stdout", "stderr"] = "stdout"
    data: bytes = b""
    problem: str | None = None
    """Why the command could not run, or was cut short."""
    exit_code: int | None = None
    """Set only in the last chunk."""


@dataclass(frozen=True, kw_only=True)
class Fetch:
    """An executor's request for the `Piece` of its job's upload that starts at `offset`."""

    kind: Literal["fetch"] = "fetch"
    task_id: str
    upload_id: str
    offset: int


@dataclass(frozen=True, kw_only=True)
class Piece:
    kind: Literal["piece"] = "piece"
    task_id: str
    offset: int
    data: bytes


@dataclass(frozen=True, kw_only=True)
class Pulling:
    """An executor is waiting for its job's image. It sends this every second until it has it."""

    kind: Literal["pulling"] = "pulling"
    task_id: str
    progress: str | None
    """A phrase such as "downloaded 1 GiB of 3 GiB", or None once the pull is over."""


@dataclass(frozen=True, kw_only=True)
class TakeStacks:
    """Asks for `Stacks`. The scheduler repeats it until the answer arrives."""

    kind: Literal["take_stacks"] = "take_stacks"
    task_id: str
    request_id: str


@dataclass(frozen=True, kw_only=True)
class Frame:
    function: str
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class RankStack:
    rank: int
    frames: tuple[Frame, ...] = ()
    """Those of its script's main thread, the innermost first."""
    problem: str | None = None
    """What is amiss, as a phrase such as "exited with code 0". It may come with frames."""


@dataclass(frozen=True, kw_only=True)
class Stacks:
    kind: Literal["stacks"] = "stacks"
    task_id: str
    request_id: str
    ranks: tuple[RankStack, ...]
    """A rank has one for each of its scripts, so several under torchrun."""


ToExecutor = Go | SetTimeLimit | Exec | Piece | TakeStacks


def decode_for_executor(data: bytes) -> ToExecutor | None:
    """Returns None for a kind of message that only a newer executor knows."""
    kinds: dict[str, type[ToExecutor]] = {kind.kind: kind for kind in get_args(ToExecutor)}
    name, fields = _kind_and_fields(data)
    return codec.convert(fields, kinds[name]) if name in kinds else None


def _kind_and_fields(data: bytes) -> tuple[str, dict[str, Any]]:
    fields = codec.decode(data, dict[str, Any])
    return codec.convert(fields.get("kind", ""), str), fields


@dataclass(frozen=True, kw_only=True)
class Failure:
    fault: Literal["job", "cluster", "preemption"]
    message: str
    rank: int | None = None
    exit_code: int | None = None
    """As a shell reports it: 128 + N for signal N."""
    at: float | None = None
    last_lines: tuple[str, ...] = ()
    broken_devices: tuple[str, ...] = ()
    filled_devices: dict[str, str] = field(default_factory=dict)
    """For each device whose memory is taken from outside Gangline, by which process."""
    could_not_start: bool = False
    """The job's user, directory or program is missing on this host. Another host may have it."""


@dataclass(frozen=True, kw_only=True)
class RankStatus:
    rank: int
    exit_code: int | None = None
    """None while it runs. 128 + N for signal N."""
    silent_s: float = 0
    """How long ago it last printed, or started if it has printed nothing."""


@dataclass(frozen=True, kw_only=True)
class DeviceUse:
    device_id: str
    rank: int
    busy_percent: int | None = None
    peak_busy_percent: int | None = None
    memory_mib: int | None = None
    peak_memory_mib: int | None = None
    idle_s: int = 0
    foreign_pids: tuple[int, ...] = ()
    xids: tuple[int, ...] = ()


Phase = Literal["ready", "running", "finished", "failed", "killed"]
FINAL_PHASES = ("finished", "failed", "killed")


@dataclass(frozen=True, kw_only=True)
class Report:
    """A task's complete state. Each report includes everything that earlier reports said.

    It is sent in a status update's `data` field or, if only `use` and `ranks` have changed, as a
    framework message.
    """

    version: int = VERSION
    task_id: str
    phase: Phase
    device_ids: tuple[str, ...] = ()
    failure: Failure | None = None
    use: tuple[DeviceUse, ...] = ()
    notes: tuple[str, ...] = ()
    """Things that the job's user should know about, but that are not failures."""
    inventory: dict[str, Any] | None = None
    """A probe's result: `gangline.discovery.Inventory` as JSON."""
    filled_devices: dict[str, str] = field(default_factory=dict)
    """A probe's result, as in `Failure`."""
    health_problem: str | None = None
    """Why the admin's health script failed the host."""
    ranks: tuple[RankStatus, ...] = ()
    ssh_port: int | None = None
    """Where the task's SSH server listens. An older executor has none."""


ToScheduler = Report | Fetch | Pulling | Stacks


def decode_for_scheduler(data: bytes) -> ToScheduler:
    """Raises ValueError."""
    kinds: dict[str, type[ToScheduler]] = {"fetch": Fetch, "pulling": Pulling, "stacks": Stacks}
    name, fields = _kind_and_fields(data)
    return codec.convert(fields, kinds.get(name, Report))
