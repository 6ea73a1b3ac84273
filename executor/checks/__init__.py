"""The program that the jobs of `gangline doctor --cluster` run, and the records that it prints.

The doctor may be another release than the host's, so records and flags may only be added to.
"""

from dataclasses import dataclass, field
from typing import Literal

from gangline.discovery import Device
from gangline.discovery.doctor import Finding


@dataclass(frozen=True, kw_only=True)
class DriverView:
    """What the drivers show a program that has a rank's environment."""

    cuda: tuple[Device, ...] = ()
    opencl: tuple[Device, ...] = ()
    selected: Device | None = None
    """The device that PYOPENCL_CTX selects."""
    denied_nodes: tuple[str, ...] = ()
    persistent: dict[str, bool] = field(default_factory=dict)
    """By UUID, for the GPUs that have a persistence mode."""


@dataclass(frozen=True)
class Unreachable:
    rank: int
    port: Literal["offered", "ephemeral"]
    why: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """One line of a rank's output. Each is printed at once, in case the next check hangs."""

    version: str | None = None
    finding: Finding | None = None
    drivers: DriverView | None = None
    unreachable: tuple[Unreachable, ...] | None = None
