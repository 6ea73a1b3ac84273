"""The sizes at which a job would start. A job with a range of GPUs has several."""

from collections.abc import Iterator

from msgspec.structs import replace

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.device_matching import is_about_agent
from gangline.framework.core.state.jobs import Job


def options(job: Job, demand: Demand, now: float, most_gpus: int) -> Iterator[Demand]:
    """Largest first, up to `most_gpus`. A range from 0 ends with no GPU after its patience."""
    if demand.least_slots is None:
        if demand.gpus <= most_gpus:
            yield demand
        return
    most = min(demand.slots, most_gpus // demand.gpus_per_slot)
    step = demand.slots_per_host or 1
    for slots in range(most - most % step, demand.smallest.slots - 1, -step):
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
