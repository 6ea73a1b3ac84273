"""The state of every GPU, in a form small enough for the dashboard to poll every two seconds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gangline.framework.core.placement.host_hold import HostHold
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.hosts import Host
from gangline.framework.services.job_views import live_use
from gangline.protocol.api_types import Cordon, ReservationView

_UNLISTED = "its agent counts this GPU, but the driver does not list it"


class Cell(NamedTuple):
    state: Literal["free", "held", "running", "cordoned", "faulty", "lost"]
    job: int | None = None
    """The one that it runs, or is held for."""
    busy_percent: int | None = None
    out_of_service: tuple[Literal["cordoned", "faulty"], str] | None = None
    """How and why. A job may still be running on it."""


_FREE = Cell("free")


@dataclass(frozen=True)
class MappedHost:
    name: str
    models: str
    gpus: list[Cell]
    lost_at: float | None = None


@dataclass(frozen=True, kw_only=True)
class GpuMap:
    hosts: list[MappedHost]
    cordons: list[Cordon]
    reservations: list[ReservationView]


def draw(core: Scheduler, now: float) -> Iterator[MappedHost]:
    for lost in core.lost_hosts(now):
        yield MappedHost(lost.name, "", [Cell("lost")] * lost.gpus, lost.at)
    for host in list(core.hosts()):
        if host.active:
            models = ", ".join(dict.fromkeys(device.name for device in host.agents_devices))
            yield MappedHost(host.name, models, _cells(host, core.holds().get(host.id), now))


def _cells(host: Host, held: HostHold | None, now: float) -> list[Cell]:
    """A job whose GPUs are not known, as before a probe, is shown on the first free ones."""
    cells = _idle_cells(host)
    unplaced: list[Cell] = []

    def mark(cell: Cell, count: int, named: set[str], busy: dict[str, int | None]) -> None:
        known = [key for key in named if key in cells and cells[key].job is None]
        for key in known:
            cells[key] = Cell(cell.state, cell.job, busy.get(key), cells[key].out_of_service)
        unplaced.extend([cell] * (count - len(known)))

    for job, task in host.tasks.values():
        busy = {use.device_id: use.busy_percent for use in live_use(task, now)}
        mark(Cell("running", job.id), task.resources.gpus, set(task.device_ids), busy)
    if held:
        mark(Cell("held", held.job.id), held.resources.gpus, set(held.device_ids), {})
    if unplaced:
        spare = [key for key, cell in cells.items() if cell.job is None]
        spare.sort(key=lambda key: cells[key].state != "free")
        for key, cell in zip(spare, unplaced, strict=False):
            cells[key] = cell._replace(out_of_service=cells[key].out_of_service)
    return list(cells.values())


def _idle_cells(host: Host) -> dict[str, Cell]:
    """By device id, each GPU as it would be drawn without a job."""
    problems = {device.id: device.problem for device in host.agents_devices}
    # A device that has fallen off the bus is known only by its cordon.
    problems |= {key: None for key in host.cordons if key and key not in problems}
    for place in range(len(problems), host.size.gpus):
        problems[f"unknown {place}"] = _UNLISTED if host.inventory else None

    def cell(key: str, problem: str | None) -> Cell:
        if (reason := host.cordons.get(key, host.cordons.get(None))) is not None:
            return Cell("cordoned", out_of_service=("cordoned", reason))
        return Cell("faulty", out_of_service=("faulty", problem)) if problem else _FREE

    return {key: cell(key, problem) for key, problem in problems.items()}
