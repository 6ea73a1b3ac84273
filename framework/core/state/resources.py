"""Amounts of what Mesos offers."""

from msgspec import Struct

PortRanges = tuple[tuple[int, int], ...]
"""Inclusive at both ends."""


class Resources(Struct, frozen=True, gc=False):
    """A Struct, since placement makes dozens for each task, and a frozen dataclass is slow."""

    gpus: int = 0
    millicpus: int = 0
    """Mesos keeps three decimals, so whole thousandths add up exactly."""
    memory_mib: int = 0
    ports: PortRanges = ()
    gpu_ids: frozenset[str] = frozenset()

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.gpus + other.gpus,
            self.millicpus + other.millicpus,
            self.memory_mib + other.memory_mib,
            self.ports + other.ports,
            self.gpu_ids | other.gpu_ids if other.gpu_ids else self.gpu_ids,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        """Subtract each kind of resource, stopping at zero."""
        return Resources(
            self.gpus - other.gpus if self.gpus > other.gpus else 0,
            self.millicpus - other.millicpus if self.millicpus > other.millicpus else 0,
            self.memory_mib - other.memory_mib if self.memory_mib > other.memory_mib else 0,
            without_ports(self.ports, other.ports) if other.ports else self.ports,
            self.gpu_ids - other.gpu_ids if other.gpu_ids else self.gpu_ids,
        )

    def covers(self, other: "Resources") -> bool:
        """Whether it has at least as much of everything but ports."""
        return (
            self.gpus >= other.gpus
            and self.millicpus >= other.millicpus
            and self.memory_mib >= other.memory_mib
            and self.gpu_ids >= other.gpu_ids
        )

    def at_least(self, other: "Resources") -> "Resources":
        """The larger amount of each kind."""
        return other + (self - other)

    def at_most(self, other: "Resources") -> "Resources":
        """The smaller amount of each kind."""
        return self - (self - other)

    def has_ports(self, count: int) -> bool:
        return len(self.ports) >= count or self.port_count >= count

    @property
    def port_count(self) -> int:
        return sum(last - first + 1 for first, last in self.ports)


NOTHING = Resources()


def without_ports(ranges: PortRanges, taken: PortRanges) -> PortRanges:
    for low, high in taken if ranges else ():
        left = []
        for first, last in ranges:
            if first < low:
                left.append((first, last if last < low else low - 1))
            if last > high:
                left.append((first if first > high else high + 1, last))
        ranges = tuple(left)
    return ranges
