"""Commands about devices."""

import os
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Option

from gangline.cli.local_devices import NO_DEVICES, local_inventory
from gangline.cli.options import AsJson, CpuDevices
from gangline.cli.render.cordons import print_cordons
from gangline.cli.render.stderr import say
from gangline.cli.render.tables import print_json, print_table
from gangline.client.api import Api
from gangline.errors import GanglineError, InvalidRequestError
from gangline.protocol.api_types import ClusterView
from gangline.units import format_bytes, format_mib

if TYPE_CHECKING:
    from gangline.discovery import Device

app = typer.Typer()

_COLUMNS = ("ID", "TYPE", "NAME", "MEMORY", "UNITS", "LOCAL", "OPENCL", "CUDA", "CAPABILITY")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    MESOS = "mesos"
    SPARK = "spark"


@app.command()
def devices(
    form: Annotated[
        Format, Option("--format", help="mesos prints agent flags; spark, discovery-script output.")
    ] = Format.TABLE,
    isolator: Annotated[
        bool,
        Option(
            "--isolator",
            help="With --format mesos: flags for the gpu/nvidia isolator, without gpu_ids.",
        ),
    ] = False,
    topology: Annotated[bool, Option("--topology", help="Add the matrix of links.")] = False,
    cluster: Annotated[
        bool, Option("--cluster", help="Show every agent's devices and who uses them.")
    ] = False,
    include_cpus: Annotated[bool, Option("--all", help="Include CPU devices.")] = False,
    cpu_devices: CpuDevices = None,
    as_json: AsJson = False,
) -> None:
    """Show this host's devices and their OpenCL and CUDA capabilities."""
    from gangline.discovery import formats

    form = Format.JSON if as_json else form
    if isolator and form != Format.MESOS:
        raise InvalidRequestError("--isolator goes with --format mesos")
    if cluster:
        if topology or form not in (Format.TABLE, Format.JSON):
            raise InvalidRequestError("--cluster prints a table or --json, which has the links")
        (print_json if form == Format.JSON else _print_cluster)(Api().cluster())
        return
    inventory = local_inventory(cpu_devices, include_cpus)
    nothing = NO_DEVICES + "".join(f" ({note})" for note in inventory.notes)
    if form == Format.JSON:
        print_json(inventory)
    elif form == Format.SPARK:
        print(formats.spark_resources(inventory.devices, os.environ))
    elif form == Format.MESOS:
        if not inventory.devices:
            raise GanglineError(nothing)
        print(*formats.mesos_flags(inventory.devices, isolator), sep="\n")
    elif inventory.devices:
        print_table(_COLUMNS, map(_row, inventory.devices))
        if topology:
            _print_topology(inventory.devices)
        for device in inventory.devices:
            if device.only_on_request:
                say(f"{device.id} goes only to jobs that require type={device.subtype}")
        for note in inventory.notes:
            say(note)
    else:
        say(nothing)


def _row(device: "Device") -> tuple[object, ...]:
    return (
        device.id,
        device.subtype or device.type,
        device.name,
        device.memory_mib and format_mib(device.memory_mib),
        device.compute_units,
        device.local_memory_bytes and format_bytes(device.local_memory_bytes),
        device.opencl_version,
        device.cuda and device.cuda.version,
        device.cuda and device.cuda.compute_capability,
    )


def _print_topology(devices: Sequence["Device"]) -> None:
    labels = [f"GPU{number}" for number in range(len(devices))]
    print()
    print_table(
        ("", *labels, "NUMA", "ID"),
        (
            (label, *("X" if b is a else a.link_to(b) for b in devices), a.numa_node, a.id)
            for label, a in zip(labels, devices, strict=True)
        ),
    )


def _print_cluster(cluster: ClusterView) -> None:
    from gangline.discovery import Device

    causes = {(each.host, each.device): each.cause for each in cluster.cordons}
    print_table(
        ("HOST", *_COLUMNS, "JOB", "USER", "CORDON"),
        (
            (
                row["host"],
                *_row(msgspec.convert(row, Device)),
                row["job"],
                row["user"],
                causes.get((row["host"], row["id"])) or causes.get((row["host"], None)),
            )
            for row in cluster.devices
        ),
    )
    if cluster.cordons:
        print()
        print_cordons(cluster.cordons)
    for host in cluster.hosts:
        if host.gpus and host.devices_found is None:
            say(f"{host.name}: its {host.gpus} devices have not been probed yet")
        for problem in host.problems:
            say(f"{host.name}: {problem}")
