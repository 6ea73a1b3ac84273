"""`gangline doctor`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gangline.cli.commands.devices import CpuDevices, local_inventory
from gangline.cli.render.stderr import plain
from gangline.cli.render.tables import AsJson, print_json
from gangline.client.api import Api
from gangline.errors import GanglineError, NotConfiguredError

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
    cpu_devices: CpuDevices = None,
    as_json: AsJson = False,
) -> None:
    """Check this host's drivers, run a kernel on each device, and say how to fix any problem."""
    findings = list(
        _local_findings(local_inventory(cpu_devices, include_cpus=True), agent, credential)
    )
    if as_json:
        print_json({"findings": findings})
    else:
        for finding in findings:
            print(plain(f"{finding.verdict:8}{finding.what}"))
            if finding.cure:
                print(f"        cure: {finding.cure}")
    raise typer.Exit(any(finding.verdict == "problem" for finding in findings))


def _local_findings(
    inventory: "Inventory", agent: str | None, credential: Path | None
) -> Iterator["Finding"]:
    from gangline.discovery.cpus import requested_count
    from gangline.discovery.doctor import Finding, check_count, examine
    from gangline.framework.backends.mesos.operator_api import operator_call
    from gangline.framework.backends.mesos.resources import amounts
    from gangline.framework.backends.mesos.settings import parse_address, read_credential

    yield from examine(inventory)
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
