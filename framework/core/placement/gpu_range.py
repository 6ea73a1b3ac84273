"""The shapes in which a job would start, the most wanted first."""

from collections.abc import Iterator
from dataclasses import replace

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.device_matching import is_about_agent
from gangline.framework.core.state.jobs import Job


def options(job: Job, now: float, most_gpus: int) -> Iterator[Demand]:
    """A range counts down from what is on offer, and ends with no GPUs once patience runs out."""
    demand = job.demand
    if demand.least_slots is None:
        if demand.gpus <= most_gpus:
            yield demand
        return
    most = min(demand.slots, most_gpus // demand.gpus_per_slot)
    step = demand.slots_per_host or 1
    for slots in range(most - most % step, smallest(demand).slots - 1, -step):
        yield replace(demand, slots=slots, least_slots=None)
    if demand.least_slots == 0 and now >= job.waiting_since + demand.patience_s:
        yield replace(
            demand,
            slots=demand.hosts or 1,
            least_slots=None,
            gpus_per_slot=0,
            slots_per_host=None,
            require=tuple(filter(is_about_agent, demand.require)),
            prefer=tuple(filter(is_about_agent, demand.prefer)),
        )


def smallest(demand: Demand) -> Demand:
    """The least that a job with a range holds for."""
    if demand.least_slots is None:
        return demand
    one_on_each_host = (demand.hosts or 1) * (demand.slots_per_host or 1)
    return replace(demand, slots=max(demand.least_slots, one_on_each_host), least_slots=None)
