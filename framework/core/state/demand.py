"""What a gang asks for, as placement sees it."""

import math

from msgspec import Struct
from msgspec.structs import replace

from gangline.framework.core.state.resources import Resources

RENDEZVOUS_PORTS = 2  # PyTorch's store and Horovod's
STEP_PORTS = 16 * RENDEZVOUS_PORTS  # on each host of a script
LEAST_MILLICPUS, LEAST_MEMORY_MIB = 1000, 1024  # for a rank whose job states none


class Needs(Struct, frozen=True, gc=False):
    """What jobs of one shape differ in. While a job is stuck, none that needs more is tried."""

    longest_s: float
    millicpus_per_rank: int
    memory_per_rank_mib: int

    def covers(self, other: "Needs") -> bool:
        """Whether it needs at least as much of everything."""
        return (
            self.longest_s >= other.longest_s
            and self.memory_per_rank_mib >= other.memory_per_rank_mib
            and self.millicpus_per_rank >= other.millicpus_per_rank
        )

    def at_most(self, other: "Needs") -> "Needs":
        return Needs(
            min(self.longest_s, other.longest_s),
            min(self.millicpus_per_rank, other.millicpus_per_rank),
            min(self.memory_per_rank_mib, other.memory_per_rank_mib),
        )

    def for_time(self, longest_s: float) -> "Needs":
        return Needs(longest_s, self.millicpus_per_rank, self.memory_per_rank_mib)


class Demand(Struct, frozen=True, kw_only=True, gc=False):
    """A gang is made of slots, which placement divides among hosts.

    A slot is one rank and its GPUs, except that with `per_host` one rank has all of a host's slots.
    It is part of a job's stored record, so its fields must keep their names.
    """

    slots: int
    least_slots: int | None = None
    """For a job with a range of GPUs, the bottom of the range. `slots` is the top."""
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
    """Only one slot on each host, as `per_host` with `gpus_per_rank` asks."""
    port_per_rank: bool = False
    port_names: tuple[str, ...] = ()
    script: bool = False
    image: bool = False
    """It needs hosts that can run container images."""
    require: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    mix_vendors: bool = False
    vendor: str | None = None
    """Set by placement, to try the gang on one vendor's devices at a time."""
    reserved_host_ids: frozenset[str] = frozenset()
    """Set by placement, to try the gang only on the hosts that are reserved for its team."""
    excluded_hosts: tuple[str, ...] = ()
    """The names of hosts on which the job has failed, and which it must not use."""
    avoided_hosts: tuple[str, ...] = ()
    """Likewise, but it uses them if it cannot start now without them."""
    insists: bool = False
    """For now it waits rather than use an avoided host, but preempts no job for that."""
    millicpus_per_rank: int | None = None
    memory_per_rank_mib: int | None = None

    @property
    def gpus(self) -> int:
        return self.slots * self.gpus_per_slot

    @property
    def ports_per_host(self) -> int:
        """The least that a host must offer, apart from any for each rank.

        Only a script insists on one for SSH. Other tasks can do with a port that the kernel picks.
        """
        return RENDEZVOUS_PORTS + len(self.port_names) + self.script * (1 + STEP_PORTS)

    @property
    def longest_s(self) -> float:
        """The longest that an attempt can keep its devices: its time limit and its grace."""
        return math.inf if self.time_limit_s is None else self.time_limit_s + self.grace_s

    @property
    def needs(self) -> Needs:
        return Needs(
            self.longest_s,
            self.millicpus_per_rank or LEAST_MILLICPUS,
            self.memory_per_rank_mib or LEAST_MEMORY_MIB,
        )

    @property
    def shape(self) -> "Demand":
        """The same for all demands that differ only in their `needs`."""
        return self.with_needs(Needs(math.inf, LEAST_MILLICPUS, LEAST_MEMORY_MIB))

    def with_needs(self, needs: Needs) -> "Demand":
        return replace(
            self.unsteered,
            time_limit_s=needs.longest_s,
            grace_s=0,
            millicpus_per_rank=needs.millicpus_per_rank,
            memory_per_rank_mib=needs.memory_per_rank_mib,
        )

    @property
    def smallest(self) -> "Demand":
        """Its smallest size that has GPUs, which is what a job with a range holds hosts for."""
        if self.least_slots is None:
            return self
        one_on_each_host = (self.hosts or 1) * (self.slots_per_host or 1)
        return replace(self, slots=max(self.least_slots, one_on_each_host), least_slots=None)

    @property
    def frugal(self) -> "Demand":
        """The same gang with the least cpus and memory, where the job states none."""
        return replace(
            self,
            millicpus_per_rank=self.millicpus_per_rank or LEAST_MILLICPUS,
            memory_per_rank_mib=self.memory_per_rank_mib or LEAST_MEMORY_MIB,
        )

    @property
    def unsteered(self) -> "Demand":
        """As the user asked for it, with no host excluded or avoided. Usually this very object."""
        if self.excluded_hosts or self.avoided_hosts:
            return replace(self, excluded_hosts=(), avoided_hosts=(), insists=False)
        return self

    def ranks(self, slots: int) -> int:
        return 1 if self.per_host else slots

    def least(self, slots: int) -> Resources:
        """The least that this many slots need on one host, not counting the executor."""
        ranks = self.ranks(slots)
        return Resources(
            slots * self.gpus_per_slot,
            ranks * (self.millicpus_per_rank or LEAST_MILLICPUS),
            ranks * (self.memory_per_rank_mib or LEAST_MEMORY_MIB),
        )
