"""Build this host's inventory from the probes, the admin's devices file and the masks."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gangline.discovery import access, cache, cpus
from gangline.discovery.devices import Device, Inventory
from gangline.discovery.masks import unmasked
from gangline.discovery.merging import merge
from gangline.discovery.probing import run_probe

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


def take_inventory(caching: Caching, include_cpus: bool = False) -> Inventory:
    if count := cpus.requested_count():
        inventory = _probed(caching)
        return Inventory(tuple(cpus.stand_ins(inventory.devices, count)), inventory.notes)
    named = os.environ.get("GANGLINE_DEVICES_FILE")
    if named or _ADMIN_FILE.exists():
        # Imported here because it loads PyYAML, which most launches do not need.
        from gangline.discovery.admin_file import read_admin_file

        file = read_admin_file(Path(named or _ADMIN_FILE))
        everything = _probed(caching) if file.listed is None else Inventory(file.listed)
        inventory = file.exclude_from(everything)
    else:
        inventory = everything = _probed(caching)
    visible = [d for d in unmasked(everything.devices, os.environ) if d in inventory.devices]
    return replace(inventory, devices=tuple(d for d in visible if include_cpus or d.type != "cpu"))


def _probed(caching: Caching) -> Inventory:
    denied = access.denied_nodes()
    inventory = cache.load() if caching == "use" else None
    if inventory is None:
        with ThreadPoolExecutor(len(_PROBES)) as pool:
            findings = list(pool.map(run_probe, _PROBES))
        devices = merge(device for found in findings for device in found.devices)
        inventory = Inventory(
            tuple(map(_with_numa_info, devices)),
            tuple(note for found in findings for note in found.notes),
            numbering_certain=findings[0].complete,
        )
        # Never cache an inventory that may be missing devices.
        if caching != "off" and devices and not denied and all(f.complete for f in findings):
            cache.save(inventory)
    return access.permitted(inventory, denied)


def _with_numa_info(device: Device) -> Device:
    """Add the device's NUMA node from sysfs, and its nearby cpus if no driver reported them."""
    folder = Path(f"/sys/bus/pci/devices/{device.pci_address}")
    with contextlib.suppress(OSError, ValueError):
        if (node := int((folder / "numa_node").read_text())) >= 0:
            spans = [span.split("-") for span in (folder / "local_cpulist").read_text().split(",")]
            near = tuple(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))
            return replace(device, numa_node=node, near_cpus=device.near_cpus or near)
    return device
