from dataclasses import dataclass

from gangline.framework.core.resources import Resources

_EXECUTOR = Resources(millicpus=100, memory_mib=128)


@dataclass(frozen=True, kw_only=True)
class Settings:
    executor: Resources = _EXECUTOR
    """What each executor costs, on top of its task."""
    probe_hosts: bool = True
    """Whether to learn hosts' devices with a task. Without it they are a bare count."""
    hold_timeout_s: float = 300
    """How long a gang holds offers without getting any nearer."""
    start_timeout_s: float = 120
    """How long every executor has to get ready."""
    unreachable_grace_s: float = 120
    """How long a gang waits for an agent that the master has lost."""
    max_failed_starts: int = 5
    """Attempts in a row that the cluster may fail to start."""
    max_requeues: int = 20
    """Attempts in all that the cluster's faults may cost a job."""
