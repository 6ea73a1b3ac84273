"""The state of every GPU, in a form small enough for the dashboard to poll every two seconds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gangline.framework.core.placement.host_hold import HostHold
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.hosts import Host

Cell = tuple[Literal["free", "held", "running", "cordoned"], int | None]
"""A GPU's state, and the job that it runs or is held for."""


@dataclass(frozen=True)
class MappedHost:
    name: str
    models: str
    gpus: list[Cell]


def draw(core: Scheduler) -> Iterator[MappedHost]:
    for host in list(core.hosts()):
        if host.active:
            models = ", ".join(dict.fromkeys(device.name for device in host.agents_devices))
            yield MappedHost(host.name, models, _cells(host, core.holds().get(host.id)))


def _cells(host: Host, held: HostHold | None) -> list[Cell]:
    """A job whose GPUs are not known, as before a probe, is shown on the first free ones."""
    ids = [device.id for device in host.agents_devices]
    ids += [f"unknown {place}" for place in range(len(ids), host.size.gpus)]
    cells: dict[str, Cell] = {}
    unplaced: list[Cell] = []

    def mark(cell: Cell, count: int, named: set[str]) -> None:
        known = named.intersection(ids) - cells.keys()
        cells.update(dict.fromkeys(known, cell))
        unplaced.extend([cell] * (count - len(known)))

    for job, task in host.tasks.values():
        mark(("running", job.id), task.resources.gpus, set(task.device_ids))
    if held:
        mark(("held", held.job.id), held.resources.gpus, set(held.device_ids))
    spare = (key for key in ids if key not in cells and key not in host.cordons)
    cells |= dict(zip(spare, unplaced, strict=False))
    mark(("cordoned", None), 0, {key for key in ids if {key, None} & host.cordons.keys()})
    return [cells.get(key, ("free", None)) for key in ids]
