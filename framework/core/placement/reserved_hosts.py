"""Choose the hosts on which a reservation's GPUs are kept."""

from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple

from gangline.framework.core.state.hosts import Host


class HostSupply(NamedTuple):
    """What one host could give to a reservation."""

    host: Host
    gpus: int
    """Those that work, and that no other reservation has at the same time."""
    clear_gpus: int
    """Those of them that other teams' jobs will have left in time."""
    teams_gpus: int
    """Those that the team's own jobs have now."""


def choose_hosts(gpus: int, supplies: Iterable[HostSupply], kept: Container[str]) -> dict[str, int]:
    """GPUs by host id. They are on the fewest hosts, as a gang's would be, and may be too few."""

    def merit(supply: HostSupply, wanted: int) -> tuple[int, ...]:
        host, part = supply.host, min(wanted, supply.gpus)
        clear = min(part, supply.clear_gpus)
        return (
            part,
            clear,
            host.id in kept,
            supply.teams_gpus,
            -supply.clear_gpus,
            host.expected_gpus,
        )

    chosen: dict[str, int] = {}
    left = [supply for supply in supplies if supply.gpus > 0][::-1]
    while gpus and left:
        left.sort(key=partial(merit, wanted=gpus))
        while True:  # Take whole hosts, and sort again for the remainder.
            supply = left.pop()
            chosen[supply.host.id] = min(gpus, supply.gpus)
            gpus -= chosen[supply.host.id]
            if not left or left[-1].gpus > gpus:
                break
    return chosen
