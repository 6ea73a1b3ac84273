"""`gangline devices`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from gangline.cli.terminal import AsJson, print_json, print_table, say
from gangline.errors import GanglineError
from gangline.units import format_bytes, format_mib

if TYPE_CHECKING:
    from gangline.discovery import Device, Inventory
    from gangline.framework.server import Standalone

app = typer.Typer()

NO_DEVICES = "this machine has no GPU; to try CPU devices instead, add --cpu-devices 2"
CpuDevices = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=256, help="Use N CPU OpenCL devices in place of GPUs."),
]


def cpu_device_env(count: int | None) -> dict[str, str]:
    return {"GANGLINE_CPU_DEVICES": str(count)} if count else {}


def local_inventory(cpu_devices: int | None, include_cpus: bool = False) -> "Inventory":
    from gangline.discovery import DiscoveryError, discover

    os.environ.update(cpu_device_env(cpu_devices))
    try:
        return discover(include_cpus=include_cpus)
    except DiscoveryError as error:
        raise GanglineError(str(error)) from error


def this_machine(cpu_devices: int | None) -> "Standalone":
    from gangline.framework.server import Standalone

    return Standalone(local_inventory(cpu_devices))


@app.command()
def devices(
    include_cpus: Annotated[bool, typer.Option("--all", help="Include CPU devices.")] = False,
    cpu_devices: CpuDevices = None,
    as_json: AsJson = False,
) -> None:
    """Show this host's devices and their OpenCL and CUDA capabilities."""
    inventory = local_inventory(cpu_devices, include_cpus)
    if as_json:
        print_json(inventory)
    elif inventory.devices:
        header = ("ID", "TYPE", "NAME", "MEMORY", "UNITS", "LOCAL", "OPENCL", "CUDA", "CAPABILITY")
        print_table(header, map(_row, inventory.devices))
        for note in inventory.notes:
            say(note)
    else:
        say(NO_DEVICES + "".join(f" ({note})" for note in inventory.notes))


def _row(device: "Device") -> tuple[object, ...]:
    opencl, cuda = device.opencl, device.cuda
    return (
        device.id,
        device.type,
        device.name,
        device.memory_mib and format_mib(device.memory_mib),
        opencl and opencl.compute_units,
        opencl and opencl.local_memory_bytes and format_bytes(opencl.local_memory_bytes),
        opencl and opencl.version and opencl.version.removeprefix("OpenCL ").split()[0],
        cuda and cuda.version,
        cuda and cuda.compute_capability,
    )
