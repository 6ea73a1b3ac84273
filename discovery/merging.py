"""Merge the probes' reports into one record per physical device."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from gangline.discovery.devices import Device, OpenCL, pci_id
from gangline.discovery.masks import intel_order, obeys_mask

_Record = TypeVar("_Record")


def merge(reports: Iterable[Device]) -> list[Device]:
    """Match reports of the same device by UUID or PCI address, and never by name.

    When two reports both have a field, the earlier report's value is kept.
    """
    devices: list[Device] = []
    slices: list[Device] = []
    for seen in reports:
        same = next((n for n, known in enumerate(devices) if _same(known, seen)), None)
        if seen.parent:
            slices.append(seen)
        elif same is not None:
            devices[same] = _combined(devices[same], seen)
        elif not _may_be_a_repeat(seen, devices):
            devices.append(seen)
    devices = _numbered(_with_only_on_request(devices))
    return _with_ids([part for device in devices for part in _usable_devices(device, slices)])


def _usable_devices(device: Device, slices: Sequence[Device]) -> list[Device]:
    """The device itself or, for a GPU in MIG mode, its slices, which all take the GPU's index."""
    if device.cuda and device.cuda.mig:
        return [replace(each, index=device.index) for each in slices if each.parent == device.uuid]
    return [device]


def _same(known: Device, seen: Device) -> bool:
    if known.opencl and seen.opencl and known.opencl.platform_index == seen.opencl.platform_index:
        # A platform never lists a device twice, but Mali gives different devices the same UUID.
        return False
    if known.pci_address and seen.pci_address:
        if known.pci_address == seen.pci_address:
            return True
        if not (known.uuid or "").startswith("GPU-"):
            return False
    return known.uuid is not None and known.uuid == seen.uuid


def _may_be_a_repeat(seen: Device, devices: Sequence[Device]) -> bool:
    """Whether `seen` may duplicate a known device, with no UUID or PCI address to decide it by.

    In that case we trust only the first source that reported this vendor's devices of this type.
    """

    def source(device: Device) -> int | None:
        return device.opencl.platform_index if device.opencl else None

    def anonymous(device: Device) -> bool:
        return not (device.uuid or device.pci_address)

    return any(
        (known.vendor, known.type) == (seen.vendor, seen.type)
        and source(known) != source(seen)
        and (anonymous(seen) or anonymous(known))
        for known in devices
    )


def _combined(known: Device, seen: Device) -> Device:
    """Prefer the vendor's own OpenCL platform, because the mask counts in its order."""
    if obeys_mask(seen) and not obeys_mask(known):
        known = replace(known, opencl=seen.opencl)
    return _fill_missing(known, seen)


def _fill_missing(known: _Record, seen: _Record) -> _Record:
    if known is None or known == ():
        return seen
    # If two OpenCL platforms describe the device, keep the first description and do not mix them.
    if seen is None or not is_dataclass(known) or isinstance(known, OpenCL):
        return known
    record: Any = known
    names = [field.name for field in fields(record)]
    filled: _Record = replace(
        record, **{name: _fill_missing(getattr(known, name), getattr(seen, name)) for name in names}
    )
    return filled


def _with_only_on_request(devices: list[Device]) -> list[Device]:
    has_card = any(device.type == "gpu" and not device.subtype for device in devices)
    kept_back = ("simulator", "integrated") if has_card else ("simulator",)
    return [replace(device, only_on_request=device.subtype in kept_back) for device in devices]


def _numbered(devices: list[Device]) -> list[Device]:
    """Number each vendor's devices as its mask does."""
    devices = sorted(
        devices,
        key=lambda d: (
            ("gpu", "accelerator", "cpu").index(d.type),
            d.vendor != "NVIDIA",
            d.vendor,
            _mask_order(d),
        ),
    )
    counts: Counter[tuple[str, str]] = Counter()
    numbered = []
    for device in devices:
        numbered.append(replace(device, index=counts[device.vendor, device.type]))
        counts[device.vendor, device.type] += 1
    return numbered


def _mask_order(device: Device) -> tuple[object, ...]:
    if device.vendor == "NVIDIA":
        return (0, (device.pci_address or "").rjust(16, "0"))
    if not (device.opencl and obeys_mask(device)):
        return (2,)  # The vendor's driver does not count it, so it follows those that it does.
    if device.vendor == "Intel" and device.pci_address:
        return (0, *intel_order(device, by_pci=False))
    return (1, device.opencl.platform_index, device.opencl.device_index)


def _with_ids(devices: list[Device]) -> list[Device]:
    """Agents' gpu_ids and cordons hold these ids, so the rules for a unique one must not change."""
    uuids = Counter(device.uuid for device in devices)

    def name(device: Device) -> str:
        if device.uuid and uuids[device.uuid] == 1:
            return device.uuid
        if device.pci_address:
            return device.id or pci_id(device.pci_address)
        vendor = re.sub(r"[^a-z0-9]+", "-", device.vendor.lower()).strip("-")
        return f"{vendor}-{device.type}-{device.index}"

    # Devices that still share a name, such as the tiles of one card, are numbered.
    names = list(map(name, devices))
    return [
        replace(device, id=each if names.count(each) == 1 else f"{each}-{names[:n].count(each)}")
        for n, (device, each) in enumerate(zip(devices, names, strict=True))
    ]
