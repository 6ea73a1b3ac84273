"""Choose the hosts on which a reservation's GPUs are kept."""

from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple

from gangline.framework.core.state.hosts import Host


class Room(NamedTuple):
    """What one host could give to a reservation."""

    host: Host
    gpus: int
    """Those that work, and that no other reservation has at the same time."""
    clear_gpus: int
    """Those of them that other teams' jobs will have left in time."""
    teams_gpus: int
    """Those that the team's own jobs have now."""


def choose_hosts(gpus: int, rooms: Iterable[Room], kept: Container[str]) -> dict[str, int]:
    """GPUs by host id. They are on the fewest hosts, as a gang's would be, and may be too few."""

    def merit(room: Room, wanted: int) -> tuple[int, ...]:
        host, part = room.host, min(wanted, room.gpus)
        clear = min(part, room.clear_gpus)
        return part, clear, host.id in kept, room.teams_gpus, -room.clear_gpus, host.expected_gpus

    chosen: dict[str, int] = {}
    left = [room for room in rooms if room.gpus > 0][::-1]
    while gpus and left:
        left.sort(key=partial(merit, wanted=gpus))
        while True:  # Take whole hosts, and sort again for the remainder.
            room = left.pop()
            chosen[room.host.id] = min(gpus, room.gpus)
            gpus -= chosen[room.host.id]
            if not left or left[-1].gpus > gpus:
                break
    return chosen
