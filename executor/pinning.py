"""Show a rank its devices, hide the rest, and keep it on the cpus near them."""

import os
from collections.abc import Sequence

from gangline.discovery import Device
from gangline.discovery.cpus import pocl_environment
from gangline.discovery.masks import VENDOR_MASKS
from gangline.executor.pyopencl_ctx import pyopencl_ctx

# An empty ZE_AFFINITY_MASK hides nothing, so it gets a number that no device has.
_NONE_VISIBLE = {"NVIDIA": "", "AMD": "", "Intel": "9999"}
# These decide which devices and platforms there are, so a rank needs the values that the probe had.
_FROM_THIS_HOST = ("ZE_FLAT_DEVICE_HIERARCHY", "RUSTICL_ENABLE", "OCL_ICD_PLATFORM_SORT")


def pin(own: Sequence[Device], visible: Sequence[Device] | None, by_uuid: bool) -> dict[str, str]:
    """Return the variables that pin a rank to its own devices.

    `visible` lists the devices that the rank may see, including `own`, in index order. If it is
    None, no device is hidden.
    """
    masks = {} if visible is None else _masks(visible, by_uuid)
    env = {
        "GANGLINE_DEVICE_IDS": ",".join(device.id for device in own),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        **{name: os.environ[name] for name in _FROM_THIS_HOST if name in os.environ},
        **masks,
    }
    if own and own[0].opencl:
        env["PYOPENCL_CTX"] = pyopencl_ctx(own, visible, masks)
        if own[0].type == "cpu":
            env |= pocl_environment()
    return env


def near_cpus(own: Sequence[Device], least: float) -> set[int] | None:
    """The usable cpus near these devices. None if they are unknown or fewer than `least`."""
    if not own or not all(device.near_cpus for device in own):
        return None
    near = {cpu for device in own for cpu in device.near_cpus} & os.sched_getaffinity(0)
    return near if len(near) >= least else None


def _masks(visible: Sequence[Device], by_uuid: bool) -> dict[str, str]:
    """Each vendor's variable for visible devices.

    Entries are integers where possible, because vLLM and DeepSpeed call int() on them.
    """

    def entry(device: Device) -> str:
        if device.vendor == "NVIDIA" and device.uuid and (by_uuid or device.is_slice):
            return device.uuid
        return str(device.index)

    entries = {
        vendor: [entry(d) for d in visible if (d.vendor, d.type) == (vendor, "gpu")]
        for vendor in VENDOR_MASKS
    }
    env = {VENDOR_MASKS[v]: ",".join(each) or _NONE_VISIBLE[v] for v, each in entries.items()}
    if amd := entries["AMD"]:
        # HIP applies a second filter after ROCR_VISIBLE_DEVICES: HIP_VISIBLE_DEVICES if that is
        # set, and otherwise CUDA_VISIBLE_DEVICES.
        if entries["NVIDIA"] or os.path.exists("/dev/nvidiactl"):
            env["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(amd))))
        else:
            del env["CUDA_VISIBLE_DEVICES"]
    return env
