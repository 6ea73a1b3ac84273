"""Merge the probes' reports into one record per physical device."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from gangline.discovery.devices import Device, OpenCL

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
            devices[same] = _fill_missing(devices[same], seen)
        elif not _may_be_a_repeat(seen, devices):
            devices.append(seen)
    return _with_ids(
        [part for device in _numbered(devices) for part in _usable_devices(device, slices)]
    )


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


def _numbered(devices: list[Device]) -> list[Device]:
    """Number each vendor's devices as its mask does: NVIDIA by PCI address, others as listed."""
    devices = sorted(
        devices,
        key=lambda d: (
            ("gpu", "accelerator", "cpu").index(d.type),
            d.vendor != "NVIDIA",
            d.vendor,
            (d.pci_address or "").rjust(16, "0") if d.vendor == "NVIDIA" else "",
        ),
    )
    counts: Counter[tuple[str, str]] = Counter()
    numbered = []
    for device in devices:
        numbered.append(replace(device, index=counts[device.vendor, device.type]))
        counts[device.vendor, device.type] += 1
    return numbered


def _with_ids(devices: list[Device]) -> list[Device]:
    uuids = Counter(device.uuid for device in devices)

    def name(device: Device) -> str:
        if device.uuid and uuids[device.uuid] == 1:
            return device.uuid
        if device.pci_address:
            return f"pci-{device.pci_address.replace(':', '-')}"
        vendor = re.sub(r"[^a-z0-9]+", "-", device.vendor.lower()).strip("-")
        return f"{vendor}-{device.type}-{device.index}"

    return [replace(device, id=name(device)) for device in devices]
