"""Build this host's inventory from the probes, the admin's devices file and the masks."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from gangline.discovery import access, cache, cpus
from gangline.discovery.devices import Device, Inventory
from gangline.discovery.masks import unmasked
from gangline.discovery.merging import merge
from gangline.discovery.probing import ProbeResult, run_probe

# When two probes disagree about a device, the earlier one in this list wins.
_PROBES = ("NVML", "CUDA", "OpenCL")
_ADMIN_FILE = Path("/etc/gangline/devices.yaml")

Caching = Literal["off", "use", "refresh"]


def discover(*, include_cpus: bool = False) -> Inventory:
    """Probe the devices that this process may use.

    Devices hidden by a mask such as CUDA_VISIBLE_DEVICES are left out. So are CPU devices, unless
    `include_cpus` is set, or GANGLINE_CPU_DEVICES=N asks for N of them in place of the GPUs.

    A driver failure is reported in the inventory's `notes`. DiscoveryError is raised only for an
    invalid setting.
    """
    return take_inventory("off", include_cpus)


def take_inventory(
    caching: Caching,
    include_cpus: bool = False,
    *,
    probe_user: str | None = None,
    timeout_factor: int = 1,
) -> Inventory:
    """`probe_user` names another user whose cache can be trusted."""
    probed = partial(_probed, caching, probe_user, timeout_factor)
    if count := cpus.requested_count():
        inventory = probed()
        return Inventory(tuple(cpus.stand_ins(inventory.devices, count)), inventory.notes)
    named = os.environ.get("GANGLINE_DEVICES_FILE")
    if named or _ADMIN_FILE.exists():
        # Imported here because it loads PyYAML, which most launches do not need.
        from gangline.discovery.admin_file import read_admin_file

        file = read_admin_file(Path(named or _ADMIN_FILE))
        everything = probed() if file.listed is None else Inventory(file.listed)
        inventory = file.exclude_from(everything)
    else:
        inventory = everything = probed()
    visible = [d for d in unmasked(everything.devices, os.environ) if d in inventory.devices]
    return replace(inventory, devices=tuple(d for d in visible if include_cpus or d.type != "cpu"))


def _probed(caching: Caching, probe_user: str | None, timeout_factor: int) -> Inventory:
    denied = access.denied_nodes()
    inventory = cache.load(denied, probe_user) if caching == "use" else None
    if inventory is None:
        inventory = replace(_probe_drivers(timeout_factor), denied_nodes=tuple(denied))
        # A refresh also saves a partial result, which must replace any from before the fault.
        if caching == "refresh" or (caching == "use" and inventory.devices and inventory.complete):
            cache.save(inventory)
    return access.permitted(inventory, denied)


def _probe_drivers(timeout_factor: int) -> Inventory:
    with ThreadPoolExecutor(len(_PROBES)) as pool:
        findings = list(pool.map(partial(run_probe, timeout_factor=timeout_factor), _PROBES))
    nvml, cuda, _ = findings
    devices = merge(device for found in findings for device in found.devices)
    return Inventory(
        tuple(_with_cuda_problem(_with_numa_info(device), cuda) for device in devices),
        tuple(note for found in findings for note in found.notes),
        numbering_certain=nvml.complete,
        complete=all(found.complete for found in findings),
    )


def _with_cuda_problem(device: Device, cuda: ProbeResult) -> Device:
    """NVML lists GPUs even where CUDA cannot start, but no job could use them."""
    if device.vendor == "NVIDIA" and cuda.notes and not cuda.devices:
        return replace(device, problem=cuda.notes[0])
    return device


def _with_numa_info(device: Device) -> Device:
    """Add the device's NUMA node from sysfs, and its nearby cpus if no driver reported them."""
    folder = Path(f"/sys/bus/pci/devices/{device.pci_address}")
    with contextlib.suppress(OSError, ValueError):  # It has no PCI address or NUMA node.
        if (node := int((folder / "numa_node").read_text())) >= 0:
            spans = [span.split("-") for span in (folder / "local_cpulist").read_text().split(",")]
            near = tuple(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))
            return replace(device, numa_node=node, near_cpus=device.near_cpus or near)
    return device
