"""The records that discovery returns. A field is None where no probe could read it."""

from dataclasses import dataclass
from typing import Literal

DeviceType = Literal["gpu", "cpu", "accelerator"]


class DiscoveryError(Exception):
    """This host's device settings are wrong. A failing driver is a note instead."""


@dataclass(frozen=True, kw_only=True)
class OpenCL:
    platform: str
    platform_selector: str
    """What picks the platform in PYOPENCL_CTX: its name where that is enough, else its index."""
    platform_index: int
    device_index: int
    """The device's place in its platform when no mask is set."""
    version: str | None = None
    c_version: str | None = None
    driver_version: str | None = None
    compute_units: int | None = None
    clock_mhz: int | None = None
    global_memory_bytes: int | None = None
    local_memory_bytes: int | None = None
    max_allocation_bytes: int | None = None
    max_work_group_size: int | None = None
    max_work_item_sizes: tuple[int, ...] | None = None
    fp16: bool = False
    fp64: bool = False
    extensions: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Cuda:
    compute_capability: str | None = None
    version: str | None = None
    """The newest CUDA that the driver supports."""
    driver_version: str | None = None
    minor_number: int | None = None
    """N in /dev/nvidiaN."""
    ecc: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Device:
    id: str = ""
    """The UUID where there is one. It has no character that a Mesos set resource forbids."""
    name: str
    vendor: str
    type: DeviceType
    index: int | None = None
    """The number by which the vendor's mask knows it. For NVIDIA that is its place in PCI order."""
    memory_mib: int | None = None
    uuid: str | None = None
    pci_address: str | None = None
    opencl: OpenCL | None = None
    cuda: Cuda | None = None


@dataclass(frozen=True)
class Inventory:
    devices: tuple[Device, ...] = ()
    notes: tuple[str, ...] = ()
    """What could not be probed, and why."""


def pci_address(domain: int, bus: int, device: int, function: int) -> str:
    """One spelling for all probes, so that addresses compare as text."""
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"
