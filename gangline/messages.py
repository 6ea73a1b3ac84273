"""What the scheduler and an executor tell each other.

Executors outlive an upgrade of the scheduler. So a field is only ever added, with a default, and
`version` rises only for a `Launch` that an older executor must refuse instead of misreading.
"""

from dataclasses import dataclass, field
from typing import Literal

VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    """On rank 0's host, with ports from its offer."""

    address: str
    torch_port: int
    horovod_port: int
    secret: str


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One host's share of a gang. It travels as the task's data."""

    version: int = VERSION
    task_id: str
    job_id: int
    attempt: int
    command: tuple[str, ...]
    directory: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    inherited_env: dict[str, str] | None = None
    per_host: bool = False
    ranks_by_host: tuple[int, ...]
    host_index: int
    address: str
    gpus: int
    device_ids: tuple[str, ...] = ()
    """The devices to take, where the scheduler picks them."""
    cpus: float
    rendezvous: Rendezvous
    grace_s: float

    @property
    def ranks(self) -> range:
        first = sum(self.ranks_by_host[: self.host_index])
        return range(first, first + self.ranks_by_host[self.host_index])


@dataclass(frozen=True, kw_only=True)
class Go:
    """Every host is ready: start the ranks."""

    version: int = VERSION
    task_id: str


@dataclass(frozen=True, kw_only=True)
class Failure:
    fault: Literal["job", "cluster"]
    message: str
    rank: int | None = None
    exit_code: int | None = None
    """As a shell reports it: 128 + N for signal N."""
    at: float | None = None
    last_lines: tuple[str, ...] = ()


Phase = Literal["ready", "running", "finished", "failed", "killed"]
FINAL_PHASES = ("finished", "failed", "killed")


@dataclass(frozen=True, kw_only=True)
class Report:
    """A task's state. It travels as a status update's data, and repeats all that came before."""

    version: int = VERSION
    task_id: str
    phase: Phase
    device_ids: tuple[str, ...] = ()
    failure: Failure | None = None
