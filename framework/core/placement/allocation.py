"""Divide a gang's slots among the hosts that have been chosen for it."""

from collections.abc import Iterable, Sequence

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host

Allocation = list[tuple[Host, int]]
"""Hosts, each with a number of slots."""


def divide(demand: Demand, rooms: Sequence[tuple[Host, int]]) -> Allocation:
    """`rooms` has the most slots that each host could take."""
    return (_spread if demand.hosts or demand.per_host else _pack)(rooms, demand.slots)


def _spread(rooms: Sequence[tuple[Host, int]], slots: int) -> Allocation:
    """As evenly as the hosts allow, with the largest part first."""
    allocation = []
    for left, (host, room) in zip(range(len(rooms), 0, -1), _by_room(rooms), strict=True):
        allocation.append((host, min(room, slots // left)))
        slots -= allocation[-1][1]
    return allocation[::-1]


def _pack(rooms: Sequence[tuple[Host, int]], slots: int) -> Allocation:
    """Fill the roomiest hosts, and leave the remainder to the last."""
    allocation = []
    for host, room in reversed(_by_room(rooms)):
        allocation.append((host, min(room, slots)))
        slots -= allocation[-1][1]
    return allocation


def _by_room(rooms: Iterable[tuple[Host, int]]) -> Allocation:
    """Ascending, such that reversing the result leaves equal hosts in their given order."""
    return sorted(rooms, key=lambda entry: -entry[1])[::-1]
