"""This host's inventory."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gangline.discovery import cpus
from gangline.discovery.devices import Inventory
from gangline.discovery.masks import unmasked
from gangline.discovery.merging import merge
from gangline.discovery.probing import run_probe

_PROBES = ("NVML", "OpenCL")  # Where they differ, the earlier is believed.


def discover(*, include_cpus: bool = False) -> Inventory:
    """The devices that this process may use, less any that its environment masks.

    CPU devices are left out unless `include_cpus` is set, or GANGLINE_CPU_DEVICES=N asks for N of
    them in place of the GPUs.
    """
    inventory = _probe()
    if count := cpus.requested_count():
        devices = cpus.stand_ins(inventory.devices, count)
    else:
        visible = unmasked(inventory.devices, os.environ)
        devices = [device for device in visible if include_cpus or device.type != "cpu"]
    return replace(inventory, devices=tuple(devices))


def _probe() -> Inventory:
    with ThreadPoolExecutor(len(_PROBES)) as pool:
        findings = list(pool.map(run_probe, _PROBES))
    return Inventory(
        tuple(merge(device for found in findings for device in found.devices)),
        tuple(note for found in findings for note in found.notes),
    )
