"""Gather the doctor's findings from this host, its agent and the scheduler."""

from collections.abc import Iterator
from pathlib import Path

from gangline.client.api import Api
from gangline.discovery import Inventory
from gangline.discovery.cpus import requested_count
from gangline.discovery.doctor import Finding, check_count, examine
from gangline.errors import GanglineError, NotConfiguredError
from gangline.framework.backends.mesos.operator_api import operator_call
from gangline.framework.backends.mesos.resources import amounts
from gangline.framework.backends.mesos.settings import parse_address, read_credential


def gather_findings(
    inventory: Inventory, agent: str | None, credential: Path | None
) -> Iterator[Finding]:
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
