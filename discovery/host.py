"""This host's inventory."""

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

_PROBES = ("NVML", "CUDA", "OpenCL")  # Where they differ, the earlier is believed.
_ADMIN_FILE = Path("/etc/gangline/devices.yaml")

Caching = Literal["off", "use", "refresh"]


def discover(*, include_cpus: bool = False) -> Inventory:
    """Probe the devices that this process may use, less any that its environment masks.

    CPU devices are left out unless `include_cpus` is set, or GANGLINE_CPU_DEVICES=N asks for N of
    them in place of the GPUs. A driver that fails costs a note. Raises DiscoveryError only for a
    wrong setting.
    """
    return take_inventory("off", include_cpus)


def take_inventory(caching: Caching, include_cpus: bool = False) -> Inventory:
    if count := cpus.requested_count():
        inventory = _probed(caching)
        return Inventory(tuple(cpus.stand_ins(inventory.devices, count)), inventory.notes)
    named = os.environ.get("GANGLINE_DEVICES_FILE")
    if named or _ADMIN_FILE.exists():
        from gangline.discovery.admin_file import read_admin_file  # Few launches need PyYAML.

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
            tuple(map(_located, devices)),
            tuple(note for found in findings for note in found.notes),
            numbering_certain=findings[0].whole,
        )
        # A partial view is never kept as the whole.
        if caching != "off" and devices and not denied and all(f.whole for f in findings):
            cache.save(inventory)
    return access.permitted(inventory, denied)


def _located(device: Device) -> Device:
    """Ask the kernel what the drivers did not say of a device's NUMA node and cpus."""
    folder = Path(f"/sys/bus/pci/devices/{device.pci_address}")
    with contextlib.suppress(OSError, ValueError):
        if (node := int((folder / "numa_node").read_text())) >= 0:
            spans = [span.split("-") for span in (folder / "local_cpulist").read_text().split(",")]
            near = tuple(cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1))
            return replace(device, numa_node=node, near_cpus=device.near_cpus or near)
    return device
