"""What a gang asks for, as placement sees it."""

import math
from dataclasses import dataclass

from gangline.framework.core.state.resources import Resources

RENDEZVOUS_PORTS = 2  # PyTorch's store and Horovod's
_LEAST_MILLICPUS, _LEAST_MEMORY_MIB = 1000, 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """A gang is made of slots, which placement shares out among hosts.

    A slot is one rank and its GPUs, except that with `per_host` one rank has all of a host's slots.
    """

    slots: int
    least_slots: int | None = None
    """For a job with a range, whose top is `slots`."""
    patience_s: float = 0
    time_limit_s: float | None = None
    grace_s: float = 10
    preemptible: bool = False
    gpus_per_slot: int = 1
    hosts: int | None = None
    slots_per_host: int | None = None
    """Exactly this many on each host."""
    per_host: bool = False
    slot_per_host: bool = False
    port_per_rank: bool = False
    require: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    millicpus_per_rank: int | None = None
    memory_per_rank_mib: int | None = None

    @property
    def gpus(self) -> int:
        return self.slots * self.gpus_per_slot

    @property
    def longest_s(self) -> float:
        """From its start until its devices are certainly free."""
        return math.inf if self.time_limit_s is None else self.time_limit_s + self.grace_s

    def ranks(self, slots: int) -> int:
        return 1 if self.per_host else slots

    def least(self, slots: int) -> Resources:
        """The least that this many slots take on one host."""
        ranks = self.ranks(slots)
        return Resources(
            slots * self.gpus_per_slot,
            ranks * (self.millicpus_per_rank or _LEAST_MILLICPUS),
            ranks * (self.memory_per_rank_mib or _LEAST_MEMORY_MIB),
        )

    def slots_in(self, resources: Resources, executor: Resources) -> int:
        """How many slots fit in one host's `resources`, beside an executor."""
        ranks = min(
            (resources.millicpus - executor.millicpus)
            // (self.millicpus_per_rank or _LEAST_MILLICPUS),
            (resources.memory_mib - executor.memory_mib)
            // (self.memory_per_rank_mib or _LEAST_MEMORY_MIB),
        )
        if self.port_per_rank:
            ranks = min(ranks, resources.port_count - RENDEZVOUS_PORTS)
        if ranks < 1:
            return 0
        slots = resources.gpus // self.gpus_per_slot if self.gpus_per_slot else 1
        if self.slot_per_host:
            return min(slots, 1)
        slots = slots if self.per_host else min(slots, ranks)
        if self.slots_per_host:
            return self.slots_per_host if slots >= self.slots_per_host else 0
        return slots
