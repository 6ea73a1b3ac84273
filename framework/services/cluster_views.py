"""Build the API's view of hosts and devices, and find the one that a cordon request names."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from gangline.discovery.devices import find_device
from gangline.errors import InvalidRequestError, NotFoundError
from gangline.framework.core.explain.pending import UNNAMED_GPU
from gangline.framework.core.explain.unschedulable import device_problems, loopback_problem
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.hosts import Host
from gangline.framework.services.job_views import live_use
from gangline.protocol.api_types import ClusterView, Cordon, Drain, HostView, ReservationView
from gangline.protocol.executor_messages import DeviceUse

Place = tuple[str, str | None]
"""A host's name, and a device's id or None for the whole host."""


@dataclass(frozen=True, kw_only=True)
class HostPage:
    """What the dashboard shows of one host."""

    host: HostView | None
    lost_at: float | None
    devices: tuple[dict[str, Any], ...]
    use: dict[str, DeviceUse]
    """By device id."""
    cordons: list[Cordon]
    reservations: list[ReservationView]


def host_page(core: Scheduler, name: str, view: ClusterView, now: float) -> HostPage:
    """`view` has no other host."""
    host = view.hosts[0] if view.hosts else None
    jobs = filter(None, map(core.unfinished_job, host.jobs if host else ()))
    tasks = (task for job in jobs for task in job.attempt.live_tasks if task.hostname == name)
    return HostPage(
        host=host,
        lost_at=next((lost.at for lost in core.lost_hosts(now) if lost.name == name), None),
        devices=view.devices,
        use={use.device_id: use for task in tasks for use in live_use(task, now)},
        cordons=[cordon for cordon in view.cordons if cordon.host == name],
        reservations=[each for each in core.reservations() if name in each.hosts],
    )


def present_hosts(
    core: Scheduler, only: str | None = None
) -> Iterator[tuple[HostView, list[dict[str, Any]]] | None]:
    """Each active host with its devices, for a query in slices."""
    for host in list(core.hosts()):
        wanted = host.active and only in (None, host.name)
        yield (_host(host, core), _devices(host)) if wanted else None


def present_drain(core: Scheduler, host: str) -> Drain:
    # Go by the tasks: just after a restart, the scheduler knows them but not yet their hosts.
    jobs = {job.id: job for job, task in core.live_tasks() if task.hostname == host}
    cordons = {each.device: each for each in core.cordons() if each.host == host}
    if not (jobs or cordons or any(each.name == host for each in core.hosts())):
        raise NotFoundError(f"there is no host {host}; see `gangline devices --cluster`")
    return Drain(
        cordon=cordons.get(None),
        jobs=tuple(sorted(jobs)),
        no_requeue=tuple(sorted(job.id for job in jobs.values() if job.no_requeue)),
    )


def locate(core: Scheduler, target: str, device: str | None, now: float) -> Iterator[Place | None]:
    """The places that HOST, HOST DEVICE or DEVICE may mean, for a query in slices."""
    named = [host for host in core.hosts() if host.name == target]
    absent = [each.host for each in core.cordons()] + [each.name for each in core.lost_hosts(now)]
    if device is None and (named or target in absent):
        yield target, None
        return
    hosts, wanted = (named, device) if device else (list(core.hosts()), target)
    for host in hosts:
        found = find_device(host.agents_devices, wanted)
        yield (host.name, found.id) if found else None
    # A device that has fallen off the bus is known only by its cordon.
    for cordon in core.cordons():
        if cordon.device == wanted and (device is None or cordon.host == target):
            yield cordon.host, cordon.device


def only_place(found: set[Place], target: str, device: str | None) -> Place:
    if len(found) > 1:
        raise InvalidRequestError(
            f"several hosts have a device {device or target}; name the host first"
        )
    if not found:
        what = f"device {device} on {target}" if device else f"host or device {target}"
        raise NotFoundError(f"there is no {what}; see `gangline devices --cluster`")
    return found.pop()


def _host(host: Host, core: Scheduler) -> HostView:
    held = core.holds().get(host.id)
    problems = (
        *device_problems(host),
        loopback_problem(host) if host.whole_gangs_only else None,
        UNNAMED_GPU if host.unnamed_gpu_in_use else None,
    )
    return HostView(
        name=host.name,
        gpus=host.size.gpus,
        devices_found=len(host.agents_devices) if host.inventory else None,
        setup="isolator" if host.isolated else "gpu_ids" if host.size.gpu_ids else "count",
        attributes=dict(host.info.attributes),
        jobs=tuple(sorted(job.id for job, _ in host.tasks.values())),
        held_gpus=held.resources.gpus if held else 0,
        held_for=held.job.id if held else None,
        cordon=host.cordons.get(None),
        problems=tuple(filter(None, problems)),
    )


def _devices(host: Host) -> list[dict[str, Any]]:
    jobs = {device: job for job, task in host.tasks.values() for device in task.device_ids}
    return [
        {
            "host": host.name,
            "job": job.id if (job := jobs.get(device.id)) else None,
            "user": job.user if job else None,
            "cordon": host.cordons.get(device.id, host.cordons.get(None)),
            **msgspec.to_builtins(device),
        }
        for device in host.agents_devices
    ]
