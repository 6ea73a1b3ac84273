"""Diagnose problems with a host's devices, and say how to fix each one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gangline.discovery import pocl, probes
from gangline.discovery.devices import Device, Inventory
from gangline.discovery.probing import run_probe
from gangline.units import counted

_CURES = {
    probes.MISMATCH: "the driver was upgraded while its old kernel module was loaded; reboot, or "
    "stop every process that uses the GPUs and reload the nvidia modules",
    probes.NOT_LOADED: "run `sudo modprobe nvidia`; if that fails, rebuild the module",
    probes.NO_ICD: "install the vendor's OpenCL driver, so that /etc/OpenCL/vendors has an .icd "
    "file; jobs that use only CUDA do not need it",
    probes.DOES_NOT_START: "see `dmesg` for the driver's reason; with NVSwitch, start "
    "nvidia-fabricmanager",
}


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "problem"]
    what: str
    cure: str | None = None


def examine(inventory: Inventory) -> Iterator[Finding]:
    nvidia = any(device.vendor == "NVIDIA" for device in inventory.devices)
    for note in inventory.notes:
        if finding := _from_note(note, nvidia):
            yield finding
    if inventory.denied_nodes:
        yield Finding(
            "problem",
            f"this user is denied {', '.join(inventory.denied_nodes)}",
            "add the user to the group that owns these files, or run this outside the container "
            "or cgroup that blocks access to them",
        )
    if all(device.type == "cpu" for device in inventory.devices):
        yield Finding("warning", "no GPU was found", "to try CPU devices, add --cpu-devices 2")
    yield from _run_test_kernels(inventory.devices)


def check_count(host: str, advertised: int, found: int) -> Finding:
    what = f"{host} advertises {counted(advertised, 'GPU')}"
    if advertised == found:
        return Finding("ok", f"{what}, which matches its hardware")
    return Finding(
        "problem",
        f"{what} but has {found}",
        "if a GPU is missing, look for it in `dmesg`; otherwise restart the agent with the flags "
        "that `gangline devices --format mesos` prints on that host",
    )


def _from_note(note: str, nvidia: bool) -> Finding | None:
    if probes.DOES_NOT_START in note and probes.MISMATCH not in note:
        if not nvidia:
            return None
        if not os.path.exists("/dev/nvidia-uvm"):
            cure = "run `sudo nvidia-modprobe -u -c 0`, and have it run at boot"
            return Finding("problem", f"{note}, and the nvidia_uvm module's node is missing", cure)
    for words, cure in _CURES.items():
        if words in note:
            return Finding("warning" if words == probes.NO_ICD else "problem", note, cure)
    if "not installed" in note:
        return Finding("warning", note, "install the driver's libraries") if nvidia else None
    return Finding("problem", note, "see `dmesg`; to go on without a device, exclude or cordon it")


def _run_test_kernels(devices: tuple[Device, ...]) -> Iterator[Finding]:
    tried = run_probe("kernel")
    passed = {(d.opencl.platform_index, d.opencl.device_index) for d in tried.devices if d.opencl}
    for device in devices:
        label, where = f"{device.id} ({device.name})", device.opencl
        if where is None:
            cure = f"install PoCL ({pocl.INSTALL})" if device.type == "cpu" else None
            yield Finding("warning", f"{label} ran no kernel, since OpenCL does not see it", cure)
        elif (where.platform_index, where.device_index) in passed:
            yield Finding("ok", f"{label} ran a kernel")
        else:
            piece = (
                f"platform {where.platform_index} ({where.platform}), device {where.device_index}: "
            )
            why = next(
                (n.partition(piece)[2] for n in tried.notes if piece in n),
                "the test stopped before it reached this device",
            )
            cure = (
                "check whether another process has exclusive use of it; if not, reset or cordon it"
            )
            if device.type == "cpu" and (missing := pocl.missing_for_linking()):
                cure = f"to link kernels, PoCL needs {missing}"
            yield Finding("problem", f"{label} could not run a kernel: {why}", cure)
