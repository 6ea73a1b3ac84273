"""What tunes the core: settings fixed at start-up, and limits that can change."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gangline.framework.core.state.resources import Resources

_EXECUTOR = Resources(millicpus=100, memory_mib=128)


@dataclass(frozen=True, kw_only=True)
class Settings:
    executor: Resources = _EXECUTOR
    """What each executor costs, on top of its task."""
    executor_idle_s: float = 30
    """How long an executor waits for its user's next task. With 0, none is reused."""
    probe_hosts: bool = True
    """Whether to learn hosts' devices with a task. Without it they are a bare count."""
    probe_user: str | None = None
    """The user that probes run as. By default, the one that the framework is registered with."""
    hold_timeout_s: float = 300
    """How long a gang may hold offers without gaining a GPU."""
    start_timeout_s: float = 120
    """How long every executor has to get ready."""
    unreachable_grace_s: float = 120
    """How long a gang waits for an agent that the master has lost."""
    detach_timeout_s: float = 300
    """How long an interactive job lasts without its client."""
    max_failed_starts: int = 5
    """A job fails after this many attempts in a row that the cluster could not start."""
    max_requeues: int = 20
    """A job fails after it has been requeued this often for faults of the cluster."""
    health_script: str | None = None
    """The path, on every agent, of an admin's program that exits with 0 on a healthy host."""
    health_interval_s: float = 300
    image_mounts: tuple[str, ...] = ()
    """What the admin shows in every image, each as `--mount` takes it."""


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """How much of the server one user may take up."""

    queued_jobs: int = 50_000
    """Unfinished jobs, counting each member of a sweep."""
    uploads_bytes: int = 50 << 30
    output_bytes: int = 100 << 30


@dataclass(frozen=True, kw_only=True)
class Team:
    members: tuple[str, ...] = ()
    gpus: int | None = None
    """Only its preemptible jobs may take it past this."""
    weight: float = 1


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What an admin can change without a restart."""

    gpus_per_user: int | None = None
    users: Mapping[str, int] = field(default_factory=dict)
    """GPU limits that differ from `gpus_per_user`."""
    teams: Mapping[str, Team] = field(default_factory=dict)
    default_time_limit_s: float | None = None
    max_time_limit_s: float | None = None
    min_run_s: float = 300
    """How long a preemptible job runs before it can be preempted."""
    default_stall_timeout_s: float | None = None
    max_grace_s: float | None = None
    quarantine_s: float = 300
    """How long a host's first quarantine lasts. With 0, no host is quarantined."""
    bounds: Bounds = Bounds()
    bounds_by_user: Mapping[str, Bounds] = field(default_factory=dict)
    """Those that differ from `bounds`."""

    def bounds_for(self, user: str) -> Bounds:
        return self.bounds_by_user.get(user, self.bounds)

    @property
    def implied_time_limit_s(self) -> float | None:
        """What a job gets that states none."""
        return self.default_time_limit_s or self.max_time_limit_s

    def gpu_limit(self, user: str) -> int | None:
        return self.users.get(user, self.gpus_per_user)

    def gpus_for(self, user: str) -> int:
        limit = self.gpu_limit(user)
        return sys.maxsize if limit is None else limit

    def team_of(self, user: str) -> str | None:
        return self._team_by_user.get(user)

    def most_gpus(self, user: str, preemptible: bool) -> tuple[int, str]:
        """The most that one job of this user can ever get, and whose limit that is."""
        team = None if preemptible else self.team_of(user)
        if team and (gpus := self.teams[team].gpus) is not None and gpus < self.gpus_for(user):
            return gpus, f"team {team}"
        return self.gpus_for(user), user

    @cached_property
    def _team_by_user(self) -> dict[str, str]:
        return {user: name for name, team in self.teams.items() for user in team.members}
