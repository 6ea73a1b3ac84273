"""CPU devices that stand in for GPUs, for trying Gangline on a machine that has none."""

import os
from collections.abc import Sequence
from dataclasses import replace

from gangline.discovery import pocl
from gangline.discovery.devices import Device, DiscoveryError

CPU_DEVICES = "GANGLINE_CPU_DEVICES"
_MAX_CPU_DEVICES = 256


def cpu_device_id(index: int) -> str:
    return f"cpu-{index}"


def requested_count() -> int:
    """How many CPU devices this host has been told to use in place of its GPUs."""
    text = os.environ.get(CPU_DEVICES) or "0"
    if not text.isdecimal() or int(text) > _MAX_CPU_DEVICES:
        raise DiscoveryError(
            f"{CPU_DEVICES} must be a number from 0 to {_MAX_CPU_DEVICES}, not {text!r}"
        )
    return int(text)


def pocl_environment() -> dict[str, str]:
    """The variables that make PoCL list the requested number of devices, for probes and ranks."""
    count = requested_count()
    return {"POCL_DEVICES": " ".join(["pthread"] * count)} if count else {}


def stand_ins(devices: Sequence[Device], count: int) -> list[Device]:
    """Choose `count` CPU devices to use in place of GPUs.

    If OpenCL lists too few, return placeholders, which can be scheduled but cannot run kernels.
    """
    cpus = [device for device in devices if device.type == "cpu"]
    of_pocl = [d for d in cpus if d.opencl and d.opencl.platform == pocl.PLATFORM]
    chosen = (of_pocl or cpus)[:count]
    if len(chosen) < count:
        chosen = [Device(name="CPU without OpenCL", vendor="unknown", type="cpu")] * count
    return [replace(device, id=cpu_device_id(n), index=n) for n, device in enumerate(chosen)]
