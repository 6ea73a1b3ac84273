"""Which GPUs the kernel lets this process open."""

import os
import re
from dataclasses import replace
from pathlib import Path

from gangline.discovery.devices import Device, Inventory


def denied_nodes() -> list[str]:
    """The /dev/nvidiaN files that this process is not permitted to open.

    Only EPERM and EACCES count as a denial. A missing file does not, because WSL has GPUs without
    these files.
    """
    denied = []
    for node in sorted(Path("/dev").glob("nvidia[0-9]*")):
        try:
            os.close(os.open(node, os.O_RDONLY | os.O_NONBLOCK))
        except PermissionError:
            denied.append(str(node))
        except OSError:
            continue
    return denied


def permitted(inventory: Inventory, denied: list[str]) -> Inventory:
    """Leave out the denied GPUs, and renumber the rest as the drivers do."""
    minors = {int(number) for node in denied for number in re.findall(r"\d+$", node)}
    hidden = [d for d in inventory.devices if d.cuda and d.cuda.minor_number in minors]
    devices = tuple(_renumbered(d, hidden) for d in inventory.devices if d not in hidden)
    return replace(inventory, devices=devices, denied_nodes=tuple(denied))


def _renumbered(device: Device, hidden: list[Device]) -> Device:
    if device.vendor != "NVIDIA" or device.index is None:
        return device
    hidden_before = {d.index for d in hidden if d.index is not None and d.index < device.index}
    if opencl := device.opencl:
        opencl_shift = sum(d.opencl.device_index < opencl.device_index for d in hidden if d.opencl)
        opencl = replace(opencl, device_index=opencl.device_index - opencl_shift)
    return replace(device, index=device.index - len(hidden_before), opencl=opencl)
