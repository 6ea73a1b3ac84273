"""Which GPUs the kernel lets this process open.

Nothing here opens a device file. Without persistence mode that would start the GPU, and on a broken
one it can hang. access(2) applies the same file modes and devices cgroup, and calls no driver.
"""

import ctypes
import errno
import glob
import os
import pwd
import re
from contextlib import suppress
from dataclasses import replace

from gangline.discovery.devices import Device, Inventory

_NVIDIA_GPUS = "/dev/nvidia[0-9]*"
_COMPUTE_NODES = (_NVIDIA_GPUS, "/dev/nvidiactl", "/dev/kfd")
_RENDER_NODES = "/dev/dri/renderD*"


def denied_nodes() -> list[str]:
    """The /dev/nvidiaN files that this process is not permitted to open."""
    return [node for node in sorted(glob.glob(_NVIDIA_GPUS)) if _refusal(node)]


def missing_group(found_gpus: bool) -> str | None:
    """Say so if a device file's mode, and not a cgroup, keeps this user from the GPUs.

    Most servers have a render node that compute jobs do not need, so it counts only as the
    explanation for finding no GPU.
    """
    patterns = _COMPUTE_NODES if found_gpus else (*_COMPUTE_NODES, _RENDER_NODES)
    nodes = (node for pattern in patterns for node in sorted(glob.glob(pattern)))
    if closed := next((node for node in nodes if _refusal(node) == errno.EACCES), None):
        user = str(os.getuid())
        with suppress(KeyError):  # In a container, a user may have only a number.
            user = pwd.getpwuid(os.getuid()).pw_name
        return f"user {user} may not open {closed}; add the user to its group (video or render)"
    return None


def _refusal(node: str) -> int | None:
    """EACCES from the file's mode, or EPERM from a devices cgroup. `os.access` hides which."""
    if ctypes.CDLL(None, use_errno=True).access(os.fsencode(node), os.R_OK | os.W_OK) == 0:
        return None
    return ctypes.get_errno() if ctypes.get_errno() in (errno.EACCES, errno.EPERM) else None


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
