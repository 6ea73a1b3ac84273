"""This machine's own devices. `run` uses this, so it must not load Typer."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gangline.discovery import Inventory
    from gangline.framework.server import Standalone

NO_DEVICES = "this machine has no GPU; to try CPU devices instead, add --cpu-devices 2"


def cpu_device_env(count: int | None) -> dict[str, str]:
    return {"GANGLINE_CPU_DEVICES": str(count)} if count else {}


def local_inventory(cpu_devices: int | None, include_cpus: bool = False) -> "Inventory":
    from gangline.discovery import discover

    os.environ.update(cpu_device_env(cpu_devices))
    return discover(include_cpus=include_cpus)


def this_machine(cpu_devices: int | None) -> "Standalone":
    from gangline.framework.server import Standalone

    return Standalone(local_inventory(cpu_devices))
