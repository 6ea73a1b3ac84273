"""`gangline doctor`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gangline.cli.following import connect
from gangline.cli.local_devices import local_inventory
from gangline.cli.options import AsJson, CpuDevices, duration
from gangline.cli.render.stderr import plain, say
from gangline.cli.render.tables import print_json
from gangline.client.api import Api
from gangline.client.submit import working_directory
from gangline.errors import GanglineError, InvalidRequestError, NotConfiguredError
from gangline.units import listed

if TYPE_CHECKING:
    from gangline.discovery import Inventory
    from gangline.discovery.doctor import Finding

app = typer.Typer()


@app.command()
def doctor(
    agent: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Check this host's Mesos agent's GPU count.")
    ] = None,
    credential: Annotated[
        Path | None, Option(metavar="FILE", help="The Mesos credential for --agent.")
    ] = None,
    cluster: Annotated[
        bool, Option("--cluster", help="Check every free host, and their network, with small jobs.")
    ] = False,
    timeout: Annotated[
        str | None,
        Option(metavar="TIME", help="With --cluster: how long to wait for a job. [default: 2m]"),
    ] = None,
    cpu_devices: CpuDevices = None,
    as_json: AsJson = False,
) -> None:
    """Check this host's drivers, run a kernel on each device, and say how to fix any problem."""
    if cluster:
        if agent or credential or cpu_devices:
            raise InvalidRequestError("--agent, --credential and --cpu-devices exclude --cluster")
        findings = _report_on_cluster(duration("--timeout", timeout or "2m"), as_json)
    elif timeout:
        raise InvalidRequestError("--timeout goes with --cluster")
    else:
        inventory = local_inventory(cpu_devices, include_cpus=True)
        findings = list(_local_findings(inventory, agent, credential))
        print_json({"findings": findings}) if as_json else _print(findings)
    raise typer.Exit(any(map(_is_problem, findings)))


def _report_on_cluster(timeout_s: float, as_json: bool) -> list["Finding"]:
    from gangline.cli.cluster_doctor.cluster import check_cluster

    by_host = check_cluster(connect(), working_directory(), timeout_s)
    if as_json:
        rows = [{"host": host, **vars(each)} for host, found in by_host.items() for each in found]
        print_json({"findings": rows})
    else:
        for host, found in by_host.items():
            print(plain(host or "the cluster"))
            _print(found, indent="  ")
        failed = [h for h, found in by_host.items() if h and any(map(_is_problem, found))]
        if failed:
            say(f"found problems on {listed(failed)}")
    return [finding for found in by_host.values() for finding in found]


def _is_problem(finding: "Finding") -> bool:
    return finding.verdict == "problem"


def _print(findings: list["Finding"], indent: str = "") -> None:
    for finding in findings:
        print(plain(f"{indent}{finding.verdict:8}{finding.what}"))
        if finding.cure:
            print(plain(f"{indent}        cure: {finding.cure}"))


def _local_findings(
    inventory: "Inventory", agent: str | None, credential: Path | None
) -> Iterator["Finding"]:
    from gangline.discovery.cpus import requested_count
    from gangline.discovery.doctor import Finding, check_count, examine
    from gangline.executor.checks.host import check_images
    from gangline.framework.backends.mesos.operator_api import operator_call
    from gangline.framework.backends.mesos.resources import amounts
    from gangline.framework.backends.mesos.settings import parse_address, read_credential

    yield from examine(inventory)
    yield check_images()
    try:
        if agent:
            login = read_credential(credential) if credential else None
            info = operator_call(parse_address(agent, 5051), login, "GET_AGENT").agent_info
            found = requested_count() or sum(device.type != "cpu" for device in inventory.devices)
            yield check_count(info.hostname, amounts(info.resources).gpus, found)
        else:
            for host in Api().cluster().hosts:
                if host.devices_found is not None:
                    yield check_count(host.name, host.gpus, host.devices_found)
    except NotConfiguredError:
        # No server is configured, so there are no agents to check.
        return
    except (OSError, GanglineError) as error:
        yield Finding("warning", f"agents' GPU counts were not checked: {error}")
