"""The value of PYOPENCL_CTX that selects a rank's own devices.

It names a platform and indices into that platform's devices. Masks change both: they renumber the
devices, and the ICD loader drops the platforms that they empty and sorts the rest by size.
"""

import functools
from collections.abc import Mapping, Sequence

from gangline.discovery import Device
from gangline.discovery.masks import obeys_mask
from gangline.discovery.probing import run_probe


def pyopencl_ctx(
    own: Sequence[Device], visible: Sequence[Device] | None, masks: Mapping[str, str]
) -> str:
    """A context has one platform, so this selects the devices that share the first one's."""
    first = own[0]
    devices = [device for device in own if _same_platform(device, first)]
    if visible is not None and obeys_mask(first):
        listed = [device for device in visible if _same_platform(device, first)]
        indices = [listed.index(device) for device in devices]
    else:
        indices = [device.opencl.device_index for device in devices if device.opencl]
    return f"{_platform(first, visible, masks)}:{','.join(map(str, indices))}"


def _platform(device: Device, visible: Sequence[Device] | None, masks: Mapping[str, str]) -> str:
    assert device.opencl
    name, selector = device.opencl.platform, device.opencl.platform_selector
    if selector == name or _namesakes_are_harmless(device, visible):
        return name
    # Platforms with GPUs come first, so if this one is first, there is no GPU to mask.
    if visible is None or (device.type != "gpu" and selector == "0"):
        return selector
    for seen in _listed_under(tuple(masks.items()), tuple(visible)):
        if seen.opencl and _description(seen) == _description(device):
            return str(seen.opencl.platform_index)
    _listed_under.cache_clear()  # The probe failed. The name is the best guess.
    return name


def _namesakes_are_harmless(device: Device, visible: Sequence[Device] | None) -> bool:
    """Whether the rank will find no platform of the same name with other devices."""
    if not obeys_mask(device):
        return False
    if device.vendor == "Intel" and visible is not None:
        # Intel has a platform for each family, but none for a family that is masked.
        return all(_same_platform(other, device) for other in visible if other.vendor == "Intel")
    return device.vendor == "NVIDIA"  # Each of its platforms lists every GPU.


@functools.lru_cache(maxsize=1)
def _listed_under(masks: tuple[tuple[str, str], ...], _visible: tuple[Device, ...]) -> list[Device]:
    """Ask the drivers, once for all the ranks that see the same devices."""
    return run_probe("OpenCL", dict(masks)).devices


def _description(device: Device) -> tuple[object, ...]:
    """What tells apart platforms of one name: the driver's version and the kind of device."""
    assert device.opencl
    opencl = device.opencl
    return opencl.platform, opencl.driver_version, opencl.device_name


def _same_platform(one: Device, other: Device) -> bool:
    if one.opencl is None or other.opencl is None:
        return False
    return one.opencl.platform_index == other.opencl.platform_index
