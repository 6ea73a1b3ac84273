"""The variables that show a rank its devices and hide the rest."""

from collections.abc import Sequence

from gangline.discovery import Device
from gangline.discovery.cpus import pocl_environment
from gangline.discovery.masks import VENDOR_MASKS

# An empty ZE_AFFINITY_MASK hides nothing, so it gets a number that no device has.
_NONE_VISIBLE = {"NVIDIA": "", "AMD": "", "Intel": "9999"}


def pin(own: Sequence[Device], visible: Sequence[Device]) -> dict[str, str]:
    """`visible` includes `own`, and is in the order of the devices' indices."""
    env = {"GANGLINE_DEVICE_IDS": ",".join(device.id for device in own), **_masks(visible)}
    if own and (opencl := own[0].opencl):
        places = [str(_opencl_place(device, visible)) for device in own if device.opencl]
        env["PYOPENCL_CTX"] = f"{opencl.platform_selector}:{','.join(places)}"
        if own[0].type == "cpu":
            env |= pocl_environment()
    return env


def _masks(visible: Sequence[Device]) -> dict[str, str]:
    """Integers, because vLLM and DeepSpeed call int() on the entries."""
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    for vendor, variable in VENDOR_MASKS.items():
        numbers = [str(d.index) for d in visible if (d.vendor, d.type) == (vendor, "gpu")]
        env[variable] = ",".join(numbers) or _NONE_VISIBLE[vendor]
    return env


def _opencl_place(device: Device, visible: Sequence[Device]) -> int:
    """A vendor's mask renumbers its OpenCL devices too."""
    assert device.opencl
    if device.type != "gpu" or device.vendor not in VENDOR_MASKS:
        return device.opencl.device_index
    platform = device.opencl.platform_index
    return [d for d in visible if d.opencl and d.opencl.platform_index == platform].index(device)
