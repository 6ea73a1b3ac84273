"""Devices of any vendor, through pyopencl."""

import contextlib
import ctypes
import os
import struct
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyopencl as cl

from gangline.discovery.devices import Device, DeviceType, OpenCL, Subtype, pci_address
from gangline.discovery.probes import NO_ICD, Piece, ProbeError, amd

_VENDORS = {0x10DE: "NVIDIA", 0x1002: "AMD", 0x1022: "AMD", 0x8086: "Intel"}
_DEVICE_UUID_KHR, _DEVICE_PCI_BUS_INFO_KHR, _DEVICE_PCIE_ID_AMD = 0x106A, 0x410F, 0x4034


def pieces() -> Iterator[Piece]:
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as in a rank
    # To sort the platforms, the ICD loader calls every driver, so one crashing driver would lose
    # all platforms. Sorting is therefore a piece of its own: if it crashes, the next run skips it
    # and lists the platforms unsorted.
    os.environ["OCL_ICD_PLATFORM_SORT"], sort_order = (
        "none",
        os.environ.get("OCL_ICD_PLATFORM_SORT"),
    )
    yield "sorting the platforms", partial(_load_sorted, sort_order)
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise ProbeError(f"{NO_ICD}: {error}") from error
    names = [platform.name.strip() for platform in platforms]
    for index, platform in enumerate(platforms):
        yield f"platform {index} ({names[index]})", partial(_read_platform, platform, index, names)


def _load_sorted(order: str | None) -> list[Device]:
    os.environ["OCL_ICD_PLATFORM_SORT"] = order or "devices"
    with contextlib.suppress(cl.Error):  # `pieces` repeats the call, and reports the error.
        cl.get_platforms()
    return []


def _read_platform(platform: Any, index: int, names: list[str]) -> list[Device]:
    name = names[index]
    # Prefer to select the platform by name, because its index may differ in a rank's process. But
    # pyopencl matches names as substrings, so the name must not be part of another platform's name.
    unique = ":" not in name and sum(name.lower() in other.lower() for other in names) == 1
    try:
        devices = platform.get_devices()
        described = [
            _describe(device, name, name if unique else str(index), index, place)
            for place, device in enumerate(devices)
        ]
    except cl.Error as error:
        if error.code == cl.status_code.DEVICE_NOT_FOUND:
            return []
        raise ProbeError(str(error)) from error
    return amd.located(described, list(map(_amd_slot, devices, described)))


def _describe(device: Any, platform: str, selector: str, platform_index: int, index: int) -> Device:
    field = partial(_field, device)
    extensions = tuple((field("extensions") or "").split())
    kind = _type(device.type, platform)
    # Ignore the vendor id of a CPU device, because PoCL invents it.
    known_vendor = kind != "cpu" and _VENDORS.get(field("vendor_id"))
    vendor = known_vendor or field("vendor") or "unknown"
    memory, item_sizes = field("global_mem_size"), field("max_work_item_sizes")
    name, *other_names = _names(device, vendor)
    return Device(
        name=name,
        other_names=tuple(other_names),
        vendor=vendor,
        type=kind,
        subtype=_subtype(device, vendor) if kind == "gpu" else None,
        memory_mib=memory and memory >> 20,
        uuid=_uuid(device, vendor) if "cl_khr_device_uuid" in extensions else None,
        pci_address=_pci_address(device, vendor, extensions),
        opencl=OpenCL(
            platform=platform,
            platform_selector=selector,
            platform_index=platform_index,
            device_index=index,
            device_name=field("name"),
            version=field("version"),
            c_version=field("opencl_c_version"),
            driver_version=field("driver_version"),
            compute_units=field("max_compute_units"),
            clock_mhz=field("max_clock_frequency"),
            global_memory_bytes=memory,
            local_memory_bytes=field("local_mem_size"),
            max_allocation_bytes=field("max_mem_alloc_size"),
            max_work_group_size=field("max_work_group_size"),
            max_work_item_sizes=item_sizes and tuple(item_sizes),
            fp16="cl_khr_fp16" in extensions,
            fp64="cl_khr_fp64" in extensions or bool(field("double_fp_config")),
            extensions=extensions,
        ),
    )


def _names(device: Any, vendor: str) -> list[str]:
    name = _field(device, "name") or "unknown"
    if vendor != "AMD":
        return [name]
    chip = name.partition(":")[0]  # Features follow, as in gfx90a:sramecc+:xnack-.
    names = (_field(device, "board_name_amd"), name, chip, _instinct_name(device))
    return list(dict.fromkeys(filter(None, names)))


def _instinct_name(device: Any) -> str | None:
    raw = _raw_field(device, _DEVICE_PCIE_ID_AMD)
    return amd.INSTINCT_NAMES.get(struct.unpack_from("I", raw)[0]) if raw else None


def _subtype(device: Any, vendor: str) -> Subtype | None:
    if device.type & cl.device_type.CPU:  # Oclgrind claims to be of every type.
        return "simulator"
    # An MI300A shares the host's memory too, but no card beside it is the better choice.
    instinct = vendor == "AMD" and _instinct_name(device)
    return "integrated" if _field(device, "host_unified_memory") and not instinct else None


def _type(bits: int, platform: str) -> DeviceType:
    if bits & cl.device_type.GPU:
        return "gpu"
    if bits & cl.device_type.CPU or "emulation" in platform.lower():  # Intel's FPGA emulator
        return "cpu"
    return "accelerator"


def _field(device: Any, name: str) -> Any:
    try:
        value = getattr(device, name)
    except (cl.Error, AttributeError):
        return None
    return value.strip() if isinstance(value, str) else value


def _raw_field(device: Any, code: int) -> bytes | None:
    """A field of up to 16 bytes that pyopencl cannot read, through the loader that it uses."""
    value = ctypes.create_string_buffer(16)
    status = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo(
        ctypes.c_void_p(device.int_ptr), ctypes.c_uint(code), ctypes.c_size_t(16), value, None
    )
    return None if status else value.raw


def _uuid(device: Any, vendor: str) -> str | None:
    raw = _raw_field(device, _DEVICE_UUID_KHR)
    if not raw or not any(raw):
        return None
    return f"{'GPU-' if vendor == 'NVIDIA' else ''}{uuid.UUID(bytes=raw)}"  # as NVML spells it


def _pci_address(device: Any, vendor: str, extensions: tuple[str, ...]) -> str | None:
    standard = "cl_khr_pci_bus_info" in extensions
    if standard and (raw := _raw_field(device, _DEVICE_PCI_BUS_INFO_KHR)):
        return pci_address(*struct.unpack("4I", raw))
    if vendor == "NVIDIA" and (bus := _field(device, "pci_bus_id_nv")) is not None:
        slot = _field(device, "pci_slot_id_nv") or 0  # packs the device and the function
        return pci_address(_field(device, "pci_domain_id_nv") or 0, bus, slot >> 3, slot & 7)
    return None


def _amd_slot(device: Any, described: Device) -> tuple[int, int, int] | None:
    """The PCI bus, device and function of an AMD GPU whose driver gives no whole address."""
    if described.vendor != "AMD" or described.pci_address:
        return None
    # The driver supports this query without listing its extension. The bus is a signed byte.
    where = _field(device, "topology_amd")
    return (where.bus & 0xFF, where.device, where.function) if where and where.type == 1 else None
