"""What Mesos's quotas leave to our role, and what the master says is in use on each agent."""

import sys
from dataclasses import dataclass

from gangline.framework.core.state.resources import NOTHING, Resources

UNLIMITED = sys.maxsize


@dataclass(frozen=True, slots=True)
class Quota:
    """The most that our role can have at once, by its limits and by other roles' guarantees."""

    role: str
    gpus: int = UNLIMITED
    millicpus: int = UNLIMITED
    memory_mib: int = UNLIMITED

    def limited_part(self, resources: Resources) -> Resources:
        """Only the kinds of resource that this quota limits."""
        return Resources(
            resources.gpus if self.gpus < UNLIMITED else 0,
            resources.millicpus if self.millicpus < UNLIMITED else 0,
            resources.memory_mib if self.memory_mib < UNLIMITED else 0,
        )

    def excess(self, resources: Resources) -> Resources:
        return self.limited_part(resources) - Resources(self.gpus, self.millicpus, self.memory_mib)


@dataclass(frozen=True, slots=True)
class AgentUsage:
    """Under a quota, offers no longer show what is free on an agent, so we ask the master."""

    taken: Resources = NOTHING
    """By any framework's tasks and executors, ours included, or by offers to other roles."""
    taken_by_role: Resources = NOTHING
    """By tasks and executors in our role, which all count against its quota."""
    reserved: Resources = NOTHING
    """For our role. Unlike the rest of the quota, it cannot be spent on another agent."""
    gpus_all_named: bool = True
    """Whether every task that has GPUs also has their gpu_ids."""
