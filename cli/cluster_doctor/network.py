"""Check that hosts reach each other's ports, with work and output in proportion to their number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gangline.cli.cluster_doctor.hosts import NO_GPU
from gangline.cli.cluster_doctor.jobs import Check, host_requirement
from gangline.discovery.doctor import Finding
from gangline.units import counted, listed

_MOST_HOSTS = 32
_LONGEST_REQUIREMENT = 500  # as JobSpec allows
_CURES = {
    "offered": "open the agents' `ports` range between the hosts, and check their routes and each "
    "agent's --ip",
    "ephemeral": "open the range in net.ipv4.ip_local_port_range between the hosts, since NCCL and "
    "Gloo listen there",
}


def groups(names: Sequence[str]) -> Iterator[list[str]]:
    """Each group begins with the last host of the one before, so a split network fails in one."""
    group: list[str] = []
    for name in names:
        too_long = len(host_requirement([*group, name])) > _LONGEST_REQUIREMENT
        if len(group) == _MOST_HOSTS or (too_long and len(group) > 1):
            yield group
            group = group[-1:]
        group = [*group, name]
    if len(group) > 1:
        yield group


def gang(names: Sequence[str], wait_s: float) -> Check:
    # With this launcher each rank is offered a port, and is told the address and port of all.
    fields = NO_GPU | {"hosts": len(names), "launcher": "tensorflow"}
    return Check(names, ["--ports", str(wait_s)], fields)


def findings(check: Check) -> Iterator[tuple[str, Finding]]:
    """Each with its host. A failed connection is listed under the host that was called."""
    if check.failure or not check.job:
        yield from ((name, check.failure) for name in check.hosts if check.failure)
        return
    names = [share.host for share in check.job.attempts[0].hosts]
    callers: dict[tuple[int, str], dict[str, str]] = defaultdict(dict)
    for rank, result in check.results:
        for failed in result.unreachable or ():
            callers[failed.rank, failed.port][names[rank]] = failed.why
    reported = {rank for rank, result in check.results if result.unreachable is not None}
    for rank, name in enumerate(names):
        failures = {port: callers[rank, port] for port in _CURES if (rank, port) in callers}
        for port, whys in failures.items():
            why = next(iter(whys.values()))
            what = f"{listed(list(whys))} cannot reach {name}'s {port} port ({why})"
            yield name, Finding("problem", what, _CURES[port])
        if rank not in reported:
            what = f"its output of job {check.job.id} did not arrive"
            yield name, Finding("problem", what, "check that the agent's disk is not full")
        elif not failures and (others := len(reported) - 1):
            what = f"{counted(others, 'other host')} reached its offered and ephemeral ports"
            yield name, Finding("ok", what)
