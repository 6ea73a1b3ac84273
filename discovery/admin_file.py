"""The file in which an admin lists a host's devices, or excludes some."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from gangline.discovery.devices import Cuda, Device, DiscoveryError, Inventory, find_device
from gangline.discovery.masks import VENDOR_MASKS
from gangline.errors import InvalidRequestError
from gangline.units import parse_bytes
from gangline.yamlfile import read_yaml


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    vendor: str
    name: str = "unknown"
    type: str = "gpu"
    index: int | None = None
    memory: str | None = None
    compute_capability: str | None = None


@dataclass(frozen=True)
class AdminFile:
    path: Path
    listed: tuple[Device, ...] | None
    excluded: tuple[str, ...]

    def exclude_from(self, inventory: Inventory) -> Inventory:
        found = {name: find_device(inventory.devices, name) for name in self.excluded}
        ids = {device.id for device in found.values() if device} | found.keys()
        parents = {device.parent for device in inventory.devices}
        unknown = [name for name, device in found.items() if not device and name not in parents]
        return replace(
            inventory,
            devices=tuple(d for d in inventory.devices if d.id not in ids and d.parent not in ids),
            notes=(
                *inventory.notes,
                *(f"{self.path}: {n} does not identify exactly one device" for n in unknown),
            ),
        )


def read_admin_file(path: Path) -> AdminFile:
    try:
        file = read_yaml(path, may_be_empty=True)
        file.refuse_unknown(("devices", "exclude"))
    except InvalidRequestError as error:
        raise DiscoveryError(str(error)) from None
    excluded = file.fields.get("exclude", [])
    excluded = excluded.replace(",", " ").split() if isinstance(excluded, str) else excluded
    if not isinstance(excluded, list) or not all(isinstance(name, str) for name in excluded):
        raise DiscoveryError(f"{file.locate('exclude')}: must be a list of devices")
    try:
        listed = _devices(file.fields["devices"]) if "devices" in file.fields else None
    except (msgspec.ValidationError, ValueError) as error:
        raise DiscoveryError(f"{file.locate('devices')}: {error}") from None
    return AdminFile(path, listed, tuple(excluded))


def _devices(entries: Any) -> tuple[Device, ...]:
    devices: dict[str, Device] = {}
    count_by_vendor: Counter[str] = Counter()
    for entry in msgspec.convert(entries, list[_Entry], strict=False):
        if entry.id in devices or not re.fullmatch(r"[\w./-]+", entry.id, re.ASCII):
            raise ValueError(
                f"the id {entry.id!r} must be unique and contain only letters, digits and _./-"
            )
        if entry.compute_capability and not re.fullmatch(r"\d+\.\d+", entry.compute_capability):
            raise ValueError(f"{entry.compute_capability!r} is not a compute capability, like 8.0")
        vendor = next((v for v in VENDOR_MASKS if v.lower() == entry.vendor.lower()), entry.vendor)
        # Pinning a rank to a GPU needs the vendor's mask variable, which we know only for these.
        if _type(entry.type) == "gpu" and vendor not in VENDOR_MASKS:
            raise ValueError(f"a GPU's vendor must be NVIDIA, AMD or Intel, not {vendor!r}")
        devices[entry.id] = Device(
            id=entry.id,
            name=entry.name,
            vendor=vendor,
            type=_type(entry.type),
            index=count_by_vendor[vendor] if entry.index is None else entry.index,
            memory_mib=parse_bytes(entry.memory) >> 20 if entry.memory else None,
            uuid=entry.id if entry.id.startswith(("GPU-", "MIG-")) else None,
            cuda=Cuda(compute_capability=entry.compute_capability) if vendor == "NVIDIA" else None,
        )
        count_by_vendor[vendor] += 1
    return tuple(devices.values())


def _type(text: str) -> Literal["gpu", "accelerator"]:
    if text.lower() not in ("gpu", "accelerator", "fpga"):
        raise ValueError(f"the type {text!r} is neither gpu nor accelerator")
    return "gpu" if text.lower() == "gpu" else "accelerator"
