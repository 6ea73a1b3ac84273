"""Put into words why a gang could never fit a host, or the cluster."""

from collections.abc import Sequence

from gangline.framework.core.placement import capacity
from gangline.framework.core.placement.gang_size import Sizer
from gangline.framework.core.state import device_matching
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.quota import Quota
from gangline.framework.core.state.resources import Resources
from gangline.units import counted, format_mib, listed


def amounts(resources: Resources) -> str:
    gpus = [counted(resources.gpus, "GPU")] if resources.gpus else []
    cpus = counted(resources.millicpus / 1000, "cpu")
    return listed([*gpus, cpus, format_mib(resources.memory_mib)])


def beyond_quota(quota: Quota, needs: Resources) -> str:
    excess = quota.excess(needs)
    if excess.gpus:
        return f"Mesos's quotas leave role {quota.role} only {counted(quota.gpus, 'GPU')}"
    if excess.millicpus:
        wanted, most = (counted(n / 1000, "cpu") for n in (needs.millicpus, quota.millicpus))
    else:
        wanted, most = format_mib(needs.memory_mib), format_mib(quota.memory_mib)
    return (
        f"with its executors it takes {wanted}, and Mesos's quotas leave role {quota.role} "
        f"only {most}"
    )


def cluster_misfit(demand: Demand, kinds: Sequence[Host], sizer: Sizer, executor: Resources) -> str:
    """`kinds` has one host of each kind."""
    lack = _lack(demand, kinds)
    capacities = [slots for slots, count in sizer.census(demand) for _ in range(count)]
    if capacities:
        gpus = sum(capacities[: demand.hosts]) * demand.gpus_per_slot
        where = f" on {counted(demand.hosts, 'host')}" if demand.hosts else ""
        words = f"which has room for only {counted(gpus, 'GPU')}{where}"
        if demand.hosts and len(capacities) < demand.hosts:
            words = f"where only {counted(len(capacities), 'host')} could take a rank"
        return f"{words}; {lack}" if lack else words
    roomy = [host for host in kinds if capacity.slots(capacity.View(host.size), demand, executor)]
    if lack := _lack(demand, roomy):
        return f"as {lack}"
    largest = max(kinds, key=lambda host: (host.size.gpus, host.size.memory_mib))
    part = "each host's share" if demand.slots_per_host else "a rank"
    least = demand.least(demand.slots_per_host or 1) + executor
    return (
        f"as {part} and its executor take {amounts(least)}, and the largest "
        f"host ({largest.name}) has {amounts(largest.size)}"
    )


def host_misfit(demand: Demand, host: Host) -> str:
    if host.name in demand.excluded_hosts:
        return "the job has failed there, and waits for other hosts"
    return _lack(demand, [host]) or f"too small: {amounts(host.size)}"


def _lack(demand: Demand, hosts: Sequence[Host]) -> str | None:
    """The unmet requirement and the device that comes nearest to it, or any other obstacle."""
    admitted = [h for h in hosts if not h.unmet_requirements(demand)]
    if hosts and not admitted:
        return f"no agent meets {listed(hosts[0].unmet_requirements(demand))}"
    if demand.image and (unable := next((h for h in admitted if h.image_problem), None)):
        lack = f"{unable.name} cannot run images: {unable.image_problem}"
        others = _lack(demand, [host for host in admitted if not host.image_problem])
        return f"{others}; {lack}" if others else lack
    owners = {device: host for host in admitted for device in host.usable_devices}
    if demand.gpus and (device := device_matching.nearest(demand, owners)):
        unmet, host = device_matching.unmet_by_device(demand, device), owners[device]
        some = any(not device_matching.unmet_by_device(demand, other) for other in owners)
        isolator = ", where the isolator may grant any GPU" if host.isolated and some else ""
        lack = device_matching.describe_lack(demand, unmet[0], device)
        return (
            f"{'too few devices meet' if some else 'no device meets'} {listed(unmet)}; the nearest "
            f"is {device.name}{lack} on {host.name}{isolator}"
        )
    return next(filter(None, (_obstacle(demand, host) for host in admitted)), None)


def _obstacle(demand: Demand, host: Host) -> str | None:
    for device, reason in host.cordons.items():
        return f"{f'{device} on ' if device else ''}{host.name} is cordoned ({reason})"
    if host.whole_gangs_only and demand.slots > 1:
        return f"{host.name} {loopback_problem(host)}"
    if host.size.port_count < demand.ports_per_host:
        return f"{host.name} offers fewer than {demand.ports_per_host} ports"
    if not demand.gpus:
        return None
    if problems := device_problems(host):
        nothing = host.inventory and not host.devices and host.inventory.complete
        hint = " (to try CPU devices, serve with --cpu-devices N)" if nothing else ""
        return f"{host.name} {'; '.join(problems)}{hint}"
    if host.inventory is None and not host.match(demand).admitted:
        return f"the devices of {host.name} are unknown until a probe has run there"
    return None


def loopback_problem(host: Host) -> str:
    return (
        f"has the loopback address {host.info.address}, which ranks on other hosts cannot reach; "
        "start its agent with --ip"
    )


def device_problems(host: Host) -> list[str]:
    """What its probes have found wrong. Each is a phrase that follows the host's name."""
    problems = [f"could not be probed: {host.probe_problem}"] if host.probe_problem else []
    if host.health_script_problem:
        problems.append(f"could not run the health script: {host.health_script_problem}")
    if host.inventory is None or not host.has_faults:
        return problems
    unusable = [device.problem for device in host.agents_devices if device.problem]
    if host.size.gpus > len(host.devices):
        problems.append(f"advertises {counted(host.size.gpus, 'GPU')} but has {len(host.devices)}")
    elif strange := host.size.gpu_ids - set(host.gpu_id_of.values()):
        problems.append(f"has gpu_ids that name no device of its own: {listed(sorted(strange))}")
    if unusable:
        problems.append(f"cannot use {counted(len(unusable), 'GPU')}: {unusable[0]}")
    if notes := [note for note in host.inventory.notes if note not in unusable]:
        problems.append(f"has drivers that report: {'; '.join(notes)}")
    return problems
