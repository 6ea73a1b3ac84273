"""Divide a gang's slots among the hosts that have been chosen for it."""

from collections.abc import Iterable, Sequence

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host

Allocation = list[tuple[Host, int]]
"""Hosts, each with a number of slots."""


def divide(demand: Demand, slots_by_host: Sequence[tuple[Host, int]]) -> Allocation:
    """`slots_by_host` has the most slots that each host could take."""
    return (_spread if demand.hosts or demand.per_host else _pack)(slots_by_host, demand.slots)


def _spread(slots_by_host: Sequence[tuple[Host, int]], slots: int) -> Allocation:
    """As evenly as the hosts allow, with the largest part first."""
    allocation = []
    for left, (host, free_slots) in zip(
        range(len(slots_by_host), 0, -1), _by_free_slots(slots_by_host), strict=True
    ):
        allocation.append((host, min(free_slots, slots // left)))
        slots -= allocation[-1][1]
    return allocation[::-1]


def _pack(slots_by_host: Sequence[tuple[Host, int]], slots: int) -> Allocation:
    """Fill the emptiest hosts, and leave the remainder to the last."""
    allocation = []
    for host, free_slots in reversed(_by_free_slots(slots_by_host)):
        allocation.append((host, min(free_slots, slots)))
        slots -= allocation[-1][1]
    return allocation


def _by_free_slots(slots_by_host: Iterable[tuple[Host, int]]) -> Allocation:
    """Ascending, such that reversing the result leaves equal hosts in their given order."""
    return sorted(slots_by_host, key=lambda entry: -entry[1])[::-1]
