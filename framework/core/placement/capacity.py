"""How much of a gang fits on a host.

`slots` is the only function that answers this. The others give it a view of the host: as it is
offered now, as it would be empty, or as it would be after preempting some jobs.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gangline.discovery import Device
from gangline.framework.core.placement.host_hold import HostHold
from gangline.framework.core.state.demand import (
    LEAST_MEMORY_MIB,
    LEAST_MILLICPUS,
    Demand,
)
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING, Resources


class View(NamedTuple):
    """What a demand could have of a host. Only GPUs that meet its requirements are counted."""

    resources: Resources
    devices: Sequence[Device] | None = None
    """Those GPUs, if we know them and may choose among them."""
    whole_gangs_only: bool = False
    """The host can take only a whole gang."""


_NO_ROOM = View(NOTHING)


def slots(view: View, demand: Demand, executor: Resources) -> int:
    """How many of the demand's slots fit, beside an executor that takes that much."""
    free = view.resources
    ranks = min(
        (free.millicpus - executor.millicpus) // (demand.millicpus_per_rank or LEAST_MILLICPUS),
        (free.memory_mib - executor.memory_mib) // (demand.memory_per_rank_mib or LEAST_MEMORY_MIB),
    )
    if demand.port_per_rank:
        ranks = min(ranks, free.port_count - demand.ports_per_host)
    if ranks < 1:
        return 0
    count = free.gpus // demand.gpus_per_slot if demand.gpus_per_slot else 1
    if not demand.per_host:
        count = min(count, ranks)
    if exactly := 1 if demand.slot_per_host else demand.slots_per_host:
        count = exactly if count >= exactly else 0
    if view.whole_gangs_only and (count < demand.slots or (demand.hosts or 1) > 1):
        return 0
    return count


def as_offered(host: Host, demand: Demand, held: HostHold | None = None) -> View:
    """Its offers, less what another gang holds."""
    match = host.match(demand)
    if not match.admitted:
        return _NO_ROOM
    free = host.offered - held.resources if held else host.offered
    if match.devices is None or host.isolated:
        named = _with_at_most(len(free.gpu_ids), free) if host.size.gpu_ids else free
        return View(named, None, host.whole_gangs_only)
    busy = {device for _, task in host.tasks.values() for device in task.device_ids}
    devices = [
        device
        for device in match.devices
        if device.id not in busy
        and not (held and device.id in held.device_ids)
        and (not host.size.gpu_ids or host.gpu_id_of[device.id] in free.gpu_ids)
    ]
    return View(_with_at_most(len(devices), free), devices, host.whole_gangs_only)


def as_empty(host: Host, demand: Demand) -> View:
    match = host.match(demand)
    if not match.admitted or not host.size.has_ports(demand.ports_per_host):
        return _NO_ROOM
    size = host.size if match.devices is None else _with_at_most(len(match.devices), host.size)
    return View(size, None, host.whole_gangs_only)


def after_our_jobs(host: Host, demand: Demand) -> View:
    """As empty, but without the GPUs that other frameworks seem to have."""
    size = _with_at_most(host.expected_gpus + host.our_gpus, as_empty(host, demand).resources)
    return View(size, None, host.whole_gangs_only)


def without(victims: Collection[Job], host: Host, demand: Demand, executor: Resources) -> View:
    """As it would be once these jobs have stopped. Each other task keeps its executor."""
    match = host.match(demand)
    if not match.admitted:
        return _NO_ROOM
    gone = {victim.id for victim in victims}
    gpus, millicpus, memory_mib = host.expected_gpus, host.size.millicpus, host.size.memory_mib
    busy: list[str] = []
    for job, task in host.tasks.values():
        if job.id in gone:
            gpus += task.resources.gpus
        else:
            millicpus -= task.resources.millicpus + executor.millicpus
            memory_mib -= task.resources.memory_mib + executor.memory_mib
            busy += task.device_ids
    if match.devices is not None:
        gpus = min(gpus, sum(device.id not in busy for device in match.devices))
    return View(
        Resources(gpus, millicpus, memory_mib, host.size.ports), None, host.whole_gangs_only
    )


def _with_at_most(gpus: int, resources: Resources) -> Resources:
    return replace(resources, gpus=gpus) if gpus < resources.gpus else resources
