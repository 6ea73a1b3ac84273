"""What Gangline's own callers ask of a task's SSH server.

They open the subsystem below and send one `Order` on its input. The server answers with one `Reply`
on its output, and the command's own input and output follow. Each is JSON, after its length. As
with executor messages, the only change allowed is to add a field with a default.
"""

from dataclasses import dataclass, field

from gangline.protocol.executor_messages import Rendezvous

SUBSYSTEM = "gangline"
LENGTH_BYTES = 4
UPGRADE = "gangline-ssh"
"""The `Upgrade` header of the API's route that relays SSH."""


@dataclass(frozen=True, kw_only=True)
class SshKeys:
    """Both are in OpenSSH's formats, and are good for one attempt."""

    private_key: str = field(repr=False)
    host_key: str


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a script was when it started something on one of the gang's hosts."""

    env: dict[str, str] = field(repr=False)
    directory: str
    """A relative one starts from the upload, which each host has at another path."""
    umask: int


@dataclass(frozen=True, kw_only=True)
class StepRank:
    """One rank of a step. The other fields are those of `Launch`, for the step and not the gang."""

    step: int
    rank: int
    device_indices: tuple[int, ...]
    """The step's devices on this host, as places among the task's."""
    per_host: bool
    ranks_by_host: tuple[int, ...]
    hostnames: tuple[str, ...]
    gpus_by_host: tuple[int, ...]
    host_index: int
    rendezvous: Rendezvous


@dataclass(frozen=True, kw_only=True)
class Order:
    """With only a command, this is `exec`. With none, it attaches to an interactive job's rank 0.

    With an `origin` and no `step_rank`, it is mpirun's remote shell.
    """

    command: tuple[str, ...] = ()
    origin: Origin | None = None
    step_rank: StepRank | None = None


@dataclass(frozen=True, kw_only=True)
class Reply:
    problem: str | None = None
    """Why the command could not start. The session then ends with an exit code."""
