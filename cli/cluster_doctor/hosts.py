"""Decide which jobs check a host, and turn their results into findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gangline.cli.cluster_doctor.jobs import Check, host_requirement
from gangline.cli.cluster_doctor.ranks import check_isolation, check_views
from gangline.discovery import Device
from gangline.discovery.doctor import WRONG_COUNT_CURE, Finding
from gangline.executor.checks import DriverView
from gangline.protocol.api_types import HostView
from gangline.units import counted, named_jobs

NO_GPU = {"gpus": 0, "cpus_per_rank": 0.5}
_ON_THAT_HOST = "run `gangline doctor` on that host, and follow its cure"
# By a phrase of the scheduler's entry in `HostView.problems`.
_CURES = {
    "advertises": WRONG_COUNT_CURE,
    "name no device": "restart the agent with the flags of `gangline devices --format mesos`",
    "could not be probed": "check that `serve --executor-command` works on that host, and that the "
    "probe user exists there; the executor's stderr is in the agent's sandbox",
    "another framework": "have that framework take gpu_ids too, or give the agent the isolator",
    "health script": "install the script on that host, or correct `serve --health-script`",
    "loopback": "restart the agent with an --ip that the other hosts can reach",
}


@dataclass
class Host:
    view: HostView
    devices: list[Device] = field(default_factory=list)
    cordons: dict[str, str] = field(default_factory=dict)
    """The reasons, by device id."""
    checks: list[Check] = field(default_factory=list)
    isolation: Check | None = None
    """The one of `checks` that leaves the isolator some GPUs to deny."""


def why_not_free(view: HostView) -> Finding | None:
    if view.cordon is not None:
        what = f"not checked, since it is cordoned: {view.cordon}".removesuffix(": ")
        return Finding("warning", what, f"to check it, first run `gangline uncordon {view.name}`")
    if jobs := [job for job in (*view.jobs, view.held_for) if job is not None]:
        what = f"not checked, since it is busy with {named_jobs(jobs)}"
        return Finding("warning", what, "run this again when it is free")
    return None


def known_problems(host: Host) -> Iterator[Finding]:
    """What the scheduler already knows, which needs no job."""
    view = host.view
    for problem in view.problems:
        cures = (cure for words, cure in _CURES.items() if words in problem)
        yield Finding("problem", problem, next(cures, _ON_THAT_HOST))
    for name, reason in host.cordons.items() if view.cordon is None else ():
        what = f"{name} was not checked, since it is cordoned: {reason}".removesuffix(": ")
        yield Finding("warning", what, f"once mended, run `gangline uncordon {view.name} {name}`")


def plan(host: Host, directory: str) -> None:
    """A job for each kind of device, since a gang has only one. The first also checks the host."""
    name, isolated = host.view.name, host.view.setup == "isolator"
    in_service = [device for device in host.devices if device.id not in host.cordons]
    kinds = Counter(
        "model~MIG" if device.is_slice else f"vendor={device.vendor}"
        for device in in_service
        if not (device.problem or device.only_on_request or device.type == "accelerator")
    )
    shapes: list[dict[str, object]] = [
        {
            "gpus": 1 if kind == "model~MIG" else min(count, host.view.gpus),
            "require": [host_requirement([name]), kind],
            "visible": "rank",
        }
        for kind, count in kinds.items()
        if host.view.gpus
    ]
    first, *others = shapes or [dict(NO_GPU)]
    flags = ["--host", directory]
    # Under the isolator, the GPUs that the job lacks would be reported as broken.
    has_access = not isolated or first["gpus"] == host.view.gpus
    if has_access and (in_service or (host.view.gpus and not host.devices)):
        flags += ["--kernels", *(device.id for device in in_service)]
    host.checks = [Check([name], flags, first), *(Check([name], [], each) for each in others)]
    if isolated and shapes and len(host.devices) > 1:
        host.isolation = Check([name], [], first | {"gpus": 1})
        host.checks.append(host.isolation)


def findings(host: Host, scheduler_version: str) -> Iterator[Finding]:
    for check in host.checks:
        for _, result in check.results:
            if result.version:
                yield _check_version(result.version, scheduler_version)
            if result.finding:
                yield result.finding
        views = _views(check, host.devices)
        if check is host.isolation:
            yield from (check_isolation(own, view, host.devices) for own, view in views.items())
        elif views:
            yield from check_views(views)
        if check.failure:
            yield check.failure
    if host.devices and "--kernels" not in host.checks[0].flags:
        cure = "run this again when all its GPUs are in service"
        yield Finding("warning", "no kernel was run", cure)
    if (gpus := host.view.gpus) and not any(check.fields["gpus"] for check in host.checks):
        what = f"it advertises {counted(gpus, 'GPU')}, but the scheduler knows of none for a job"
        cure = "see `gangline devices --cluster`, and the agent's log"
        yield Finding("warning" if host.devices else "problem", what, cure)


def _check_version(version: str, scheduler_version: str) -> Finding:
    if version == scheduler_version:
        return Finding("ok", f"it has Gangline {version}, as the scheduler does")
    what = f"it has Gangline {version}, but the scheduler has {scheduler_version}"
    return Finding("problem", what, "install the same release on both")


def _views(check: Check, devices: Sequence[Device]) -> dict[Device, DriverView]:
    """Rank N has the job's Nth device."""
    if not (check.job and check.results):
        return {}
    by_id = {device.id: device for device in devices}
    given = dict(enumerate(check.job.attempts[0].hosts[0].devices))
    return {
        own: result.drivers
        for rank, result in check.results
        if result.drivers and (own := by_id.get(given.get(rank, "")))
    }
