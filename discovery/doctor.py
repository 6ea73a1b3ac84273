"""Diagnose problems with a host's devices, and say how to fix each one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gangline.discovery import cpus, pocl, probes
from gangline.discovery.devices import Device, Inventory
from gangline.discovery.probing import run_probe
from gangline.protocol import codec
from gangline.units import counted

_RELOAD = "reboot, or stop every process that uses the GPUs and reload the nvidia modules"
_CURES = {
    probes.MISMATCH: f"if the driver was upgraded, {_RELOAD}; otherwise take the other version, "
    "such as cuda-compat's, out of LD_LIBRARY_PATH and /etc/ld.so.conf.d",
    probes.WRONG_COMPAT: "take cuda-compat's folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d; "
    f"or, if the driver was upgraded, {_RELOAD}",
    probes.STUB: "take the toolkit's `stubs` folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, "
    "remove any link into it, and run `sudo ldconfig`",
    probes.NOT_LOADED: "run `sudo modprobe nvidia`; if that fails, rebuild the module",
    probes.NOT_READY: "run `sudo systemctl enable --now nvidia-fabricmanager`, which hosts with "
    "NVSwitch need; its version must be the driver's",
    probes.NO_MPS: "start nvidia-cuda-mps-control, or correct CUDA_MPS_PIPE_DIRECTORY",
    probes.NO_MEMORY: "lift any `ulimit -v`, since CUDA reserves much address space; or free "
    "some of the host's memory",
    probes.NO_ICD: "install the vendor's OpenCL driver, so that /etc/OpenCL/vendors has an .icd "
    "file; jobs that use only CUDA do not need it",
}
# A kernel from a cache would hide a broken compiler or linker.
_NO_KERNEL_CACHE = {"PYOPENCL_NO_CACHE": "1", "POCL_KERNEL_CACHE": "0", "CUDA_CACHE_DISABLE": "1"}
WRONG_COUNT_CURE = (
    "if a GPU is missing, look for it in `dmesg`; otherwise restart the agent with the flags "
    "that `gangline devices --format mesos` prints on that host"
)


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "problem"]
    what: str
    cure: str | None = None


def examine(inventory: Inventory) -> Iterator[Finding]:
    """Check the drivers, and run a kernel on the inventory's devices and on no others."""
    nvidia = any(device.vendor == "NVIDIA" for device in inventory.devices)
    broken_icds = run_probe("ICD").notes
    for note in broken_icds:
        cure = "reinstall the OpenCL driver that this file names, or delete the file"
        yield Finding("warning", note, cure)
    for note in inventory.notes:
        if not (broken_icds and probes.NO_ICD in note) and (finding := _from_note(note, nvidia)):
            yield finding
    if inventory.denied_nodes and not _job_has_its_devices(inventory):
        yield Finding(
            "problem",
            f"this user is denied {', '.join(inventory.denied_nodes)}",
            "add the user to the group that owns these files, or run this outside the container "
            "or cgroup that blocks access to them",
        )
    if all(device.type == "cpu" for device in inventory.devices) and not cpus.requested_count():
        yield Finding("warning", "no GPU was found", "to try CPU devices, add --cpu-devices 2")
    yield from map(_run_test_kernel, inventory.devices)


def check_count(host: str, advertised: int, found: int) -> Finding:
    what = f"{host} advertises {counted(advertised, 'GPU')}"
    if advertised == found:
        return Finding("ok", f"{what}, which matches its hardware")
    return Finding(
        "problem",
        f"{what} but has {found}",
        WRONG_COUNT_CURE,
    )


def _job_has_its_devices(inventory: Inventory) -> bool:
    """Whether this runs in a job whose own devices were found. The others may well be denied."""
    own = os.environ.get("GANGLINE_DEVICE_IDS")
    return own is not None and {d.id for d in inventory.devices} >= set(own.split(",")) - {""}


def _from_note(note: str, nvidia: bool) -> Finding | None:
    for words, cure in _CURES.items():
        if words in note:
            return Finding("warning" if words == probes.NO_ICD else "problem", note, cure)
    if probes.DOES_NOT_START in note:
        if not nvidia:
            return None
        if not os.path.exists("/dev/nvidia-uvm"):
            cure = "run `sudo nvidia-modprobe -u -c 0`, and have it run at boot"
            return Finding("problem", f"{note}, and the nvidia_uvm module's node is missing", cure)
        return Finding("problem", note, f"see `dmesg` for the driver's reason; then {_RELOAD}")
    if "not installed" in note:
        return Finding("warning", note, "install the driver's libraries") if nvidia else None
    return Finding("problem", note, "see `dmesg`; to go on without a device, exclude or cordon it")


def _run_test_kernel(device: Device) -> Finding:
    label = f"{device.id} ({device.name})"
    if device.opencl is None:
        cure = f"install PoCL ({pocl.INSTALL})" if device.type == "cpu" else None
        return Finding("warning", f"{label} ran no kernel, since OpenCL does not see it", cure)
    env = _NO_KERNEL_CACHE | {probes.KERNEL_DEVICE: codec.encode(device).decode()}
    tried = run_probe("kernel", extra_env=env)
    if tried.devices:
        return Finding("ok", f"{label} ran a kernel")
    # Notes on other pieces are about listing the platforms. They matter if the kernel never ran.
    notes = [note.removeprefix("kernel: ") for note in tried.notes]
    own = [note.partition(": ")[2] for note in notes if note.startswith(probes.RUNNING)]
    why = "; ".join(own or notes)
    return Finding("problem", f"{label} could not run a kernel: {why}", _kernel_cure(device, why))


def _kernel_cure(device: Device, why: str) -> str:
    is_pocl = device.opencl and device.opencl.platform == pocl.PLATFORM
    if probes.NOT_LISTED in why:
        return "look for the device in `dmesg`, and in `gangline devices`"
    if is_pocl and (too_old := pocl.unknown_processor(why)):
        return too_old
    if is_pocl and (missing := pocl.missing_for_linking()):
        return f"to link kernels, PoCL needs {missing}"
    if probes.DOES_NOT_BUILD in why:
        return "the OpenCL driver's compiler failed, not the device; reinstall that driver"
    if is_pocl and why.startswith("crashed"):
        return (
            "PoCL aborts if its linker fails; check that `ld` works and that ~/.cache is writable"
        )
    if device.type == "cpu":
        return "reinstall its OpenCL driver"
    return "check whether another process has exclusive use of it; if not, reset or cordon it"
