"""Check each free host by itself, and then the network between those that ran their jobs."""

import json
import time
from collections.abc import Iterator

import msgspec

from gangline.cli.cluster_doctor import hosts, network
from gangline.cli.cluster_doctor.hosts import Host
from gangline.cli.cluster_doctor.jobs import Check, run_checks
from gangline.cli.render.stderr import say
from gangline.cli.signals import stop_on_signals
from gangline.client.api import Api
from gangline.discovery import Device
from gangline.discovery.doctor import Finding
from gangline.protocol.api_types import ClusterView, HostView
from gangline.units import counted, listed

_POLL_S = 1
_PORTS_SHARE_OF_TIMEOUT = 1 / 8

FindingsByHost = dict[str | None, list[Finding]]
"""By host name, with None for the cluster as a whole."""


def check_cluster(api: Api, directory: str, timeout_s: float) -> FindingsByHost:
    stop_on_signals()  # so that the jobs get cancelled
    version = json.loads(api.connection.send("GET", "/v1/openapi.json"))["info"]["version"]
    found: FindingsByHost = {}
    free = []
    for host in _hosts(_once_probed(api, timeout_s)):
        found[host.view.name] = list(hosts.known_problems(host))
        if reason := hosts.why_not_free(host.view):
            found[host.view.name].append(reason)
        else:
            hosts.plan(host, directory)
            free.append(host)
    say(f"checking {len(free)} of {counted(len(found), 'host')}")
    _run(api, [check for host in free for check in host.checks], timeout_s)
    for host in free:
        found[host.view.name] += hosts.findings(host, version)
    for name, finding in _check_network(api, free, timeout_s) if len(found) > 1 else ():
        found[name].append(finding)
    if not any(check.results for host in free for check in host.checks):
        cure = "run this again when the cluster has a host that is free and runs jobs"
        found[None] = [Finding("problem", "no host was checked", cure)]
    return found


def _once_probed(api: Api, timeout_s: float) -> ClusterView:
    """The jobs depend on a host's devices, which the scheduler may still be learning."""

    def awaited(view: HostView) -> bool:
        unknown = view.gpus and view.devices_found is None
        return bool(unknown and not (view.problems or hosts.why_not_free(view)))

    deadline = time.monotonic() + timeout_s
    while any(map(awaited, (cluster := api.cluster()).hosts)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return cluster


def _hosts(cluster: ClusterView) -> list[Host]:
    by_name = {view.name: Host(view) for view in cluster.hosts}
    for row in cluster.devices:
        host = by_name[row["host"]]
        host.devices.append(msgspec.convert(row, Device))
        if row["cordon"] is not None:
            host.cordons[row["id"]] = row["cordon"]
    return list(by_name.values())


def _run(api: Api, checks: list[Check], timeout_s: float) -> None:
    """It is no fault of a host if our job never started because a user or an admin took it."""
    run_checks(api, checks, timeout_s)
    ours = {check.job.id for check in checks if check.job}
    views = (view for view in api.cluster().hosts if ours.isdisjoint(view.jobs))
    taken = {view.name for view in views if hosts.why_not_free(view)}
    for check in checks:
        if check.job and not check.job.attempts and (names := taken.intersection(check.hosts)):
            what = f"not fully checked, since {listed(sorted(names))} became busy or cordoned"
            check.failure = Finding("warning", what, "run this again")


def _check_network(api: Api, free: list[Host], timeout_s: float) -> Iterator[tuple[str, Finding]]:
    # One host that cannot start its part would keep a whole gang from running.
    sound = [h.view.name for h in free if not (h.view.problems or any(c.failure for c in h.checks))]
    wait_s = timeout_s * _PORTS_SHARE_OF_TIMEOUT
    gangs = [network.gang(names, wait_s) for names in network.groups(sound)]
    _run(api, gangs, timeout_s)
    for gang in gangs:
        yield from network.findings(gang)
    tried = {name for gang in gangs for name in gang.hosts}
    for name in (host.view.name for host in free if host.view.name not in tried):
        cure = "run this again when it and another host are free and have no problem"
        yield name, Finding("warning", "its ports were not checked", cure)
