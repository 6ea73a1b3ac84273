"""What the planner decides. The scheduler applies each decision before it asks for the next."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import Resources


@dataclass(frozen=True, slots=True)
class Grant:
    """What one task of a gang takes from its host's offers."""

    host: Host
    ranks: int
    resources: Resources
    device_ids: tuple[str, ...]
    eligible_ids: tuple[str, ...] | None
    """The devices that the executor may take if those in `device_ids` are not free."""


@dataclass(frozen=True, slots=True)
class Launch:
    job: Job
    grants: Sequence[Grant]
    """The first is rank 0's, and its last ports are for the rendezvous."""
    borrowed_from: int | None
    """The waiting job that is holding one of these hosts, if it may take that back."""


@dataclass(frozen=True, slots=True)
class LaunchInStages:
    """A launch on resources that are free, but that a quota keeps Mesos from offering at once."""

    launch: Launch
    kept_host_ids: frozenset[str]
    """The hosts whose offers we keep meanwhile, for the gangs that hold them."""


@dataclass(frozen=True, slots=True)
class Preempt:
    victim: Job
    by: Job


@dataclass(frozen=True, slots=True)
class Accept:
    """There are no more launches in this pass, so accept the offers that they use."""

    held_host_ids: Container[str]


@dataclass(frozen=True, slots=True)
class RetireIdleExecutors:
    """They have the cpus or memory that a waiting gang lacks on this host."""

    host: Host


@dataclass(frozen=True, slots=True)
class Decline:
    hosts: Sequence[Host]


Decision = Launch | LaunchInStages | Preempt | Accept | RetireIdleExecutors | Decline
