"""What each of a task's ports is for. They are kept as single ports, in the order given here."""

import itertools
from typing import NamedTuple

from gangline.framework.core.state.demand import RENDEZVOUS_PORTS, STEP_PORTS, Demand
from gangline.framework.core.state.jobs import Task


class TaskPorts(NamedTuple):
    for_ranks: tuple[int, ...]
    rendezvous: tuple[int, ...]
    named: dict[str, int]
    for_steps: tuple[int, ...]
    ssh: int | None
    """It comes last, and is missing if the host had none to spare."""


def count(demand: Demand, ranks: int, first_host: bool) -> int:
    return sum(_counts(demand, ranks, first_host)) + 1


def of_task(demand: Demand, task: Task, first_host: bool) -> TaskPorts:
    ports = (port for port, _ in task.resources.ports)
    for_ranks, rendezvous, named, for_steps = (
        tuple(itertools.islice(ports, each)) for each in _counts(demand, task.ranks, first_host)
    )
    by_name = dict(zip(demand.port_names, named, strict=True))
    return TaskPorts(for_ranks, rendezvous, by_name, for_steps, next(ports, None))


def _counts(demand: Demand, ranks: int, first_host: bool) -> tuple[int, int, int, int]:
    return (
        demand.port_per_rank * ranks,
        first_host * RENDEZVOUS_PORTS,
        len(demand.port_names),
        demand.script * STEP_PORTS,
    )
