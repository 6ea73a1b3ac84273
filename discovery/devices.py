"""The records that discovery returns. A field is None where no probe could read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gangline.errors import GanglineError

DeviceType = Literal["gpu", "cpu", "accelerator"]
Subtype = Literal["integrated", "simulator"]


class DiscoveryError(GanglineError):
    """This host's device settings are invalid.

    A failing driver does not raise this error. It is reported in `Inventory.notes`.
    """


@dataclass(frozen=True, kw_only=True)
class OpenCL:
    platform: str
    platform_selector: str
    """The platform's name for PYOPENCL_CTX, or its index if the name is ambiguous."""
    platform_index: int
    device_index: int
    """The device's index within its platform when no mask hides any device."""
    device_name: str | None = None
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
    """The newest CUDA version that the driver supports."""
    driver_version: str | None = None
    minor_number: int | None = None
    """N in /dev/nvidiaN."""
    ecc: bool | None = None
    mig: bool = False
    ordinal: int | None = None
    """The GPU's index in CUDA's default order, which puts the fastest first.

    None if CUDA failed to start or does not see this GPU.
    """
    multiprocessors: int | None = None
    shared_memory_per_block_bytes: int | None = None
    shared_memory_per_multiprocessor_bytes: int | None = None


@dataclass(frozen=True)
class Link:
    peer: str
    kind: str
    """As nvidia-smi writes it: NV plus the number of NVLinks, or PIX, PXB, PHB, NODE or SYS."""


@dataclass(frozen=True, kw_only=True)
class Device:
    id: str = ""
    """The UUID, if the device has one. An id is always valid as an item of a Mesos set resource."""
    name: str
    other_names: tuple[str, ...] = ()
    """An AMD GPU has a name for its board and one for its chip, such as gfx90a."""
    vendor: str
    type: DeviceType
    subtype: Subtype | None = None
    """Set for a GPU that is not a card: it shares the host's memory, or it is only software."""
    index: int | None = None
    """The device's number in its vendor's mask variable. NVIDIA GPUs are numbered in PCI order."""
    memory_mib: int | None = None
    uuid: str | None = None
    rocm_uuid: str | None = None
    """An AMD GPU's name in ROCR_VISIBLE_DEVICES, if it has one."""
    pci_address: str | None = None
    parent: str | None = None
    """For a MIG slice, the UUID of its physical GPU. That GPU is not listed as a device."""
    numa_node: int | None = None
    near_cpus: tuple[int, ...] = ()
    links: tuple[Link, ...] = ()
    opencl: OpenCL | None = None
    cuda: Cuda | None = None
    only_on_request: bool = False
    """A simulator, or an integrated GPU on a host with cards. A job must ask for it."""
    problem: str | None = None
    """Why no job can use the device, such as that CUDA does not start."""

    @property
    def is_slice(self) -> bool:
        return self.id.startswith("MIG-")

    @property
    def compute_units(self) -> int | None:
        """OpenCL's count of compute units, or else the equivalent CUDA count of multiprocessors."""
        units = self.opencl.compute_units if self.opencl else None
        return units or (self.cuda.multiprocessors if self.cuda else None)

    @property
    def local_memory_bytes(self) -> int | None:
        """OpenCL's local memory size, or else CUDA's shared memory per block."""
        size = self.opencl.local_memory_bytes if self.opencl else None
        return size or (self.cuda.shared_memory_per_block_bytes if self.cuda else None)

    @property
    def opencl_version(self) -> str | None:
        match = re.search(r"\d+\.\d+", self.opencl.version or "") if self.opencl else None
        return match[0] if match else None

    def link_to(self, other: "Device") -> str | None:
        return next((link.kind for link in self.links if link.peer == other.id), None)


@dataclass(frozen=True)
class Inventory:
    devices: tuple[Device, ...] = ()
    notes: tuple[str, ...] = ()
    """What could not be probed, and why."""
    denied_nodes: tuple[str, ...] = ()
    """The device files that this process may not open. Their GPUs are left out of `devices`."""
    numbering_certain: bool = True
    """False if NVML could not read some GPU, so CUDA may number the others differently."""
    complete: bool = True
    """False if a driver failed or did not answer, so that probing again may find more."""


def find_device(devices: Sequence[Device], name: str) -> Device | None:
    """Look up a device by id, id prefix, PCI address or index. None unless exactly one matches."""
    wanted = name.strip().lower()
    if address := re.fullmatch(r"(?:([\da-f]{4,8}):)?([\da-f]{2}):([\da-f]{2})\.(\d)", wanted):
        wanted = pci_address(*(int(part or "0", 16) for part in address.groups()))
    exact = [d for d in devices if wanted in (d.id.lower(), d.pci_address)]
    numbered = [d for d in devices if wanted == str(d.index)]
    prefixed = [d for d in devices if len(wanted) >= 8 and d.id.lower().startswith(wanted)]
    matches = exact or [d for d in numbered if d.type == "gpu"] or numbered or prefixed
    return matches[0] if len(matches) == 1 else None


def cuda_version(number: int | None) -> str | None:
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def pci_address(domain: int, bus: int, device: int, function: int) -> str:
    """Format a PCI address. Every probe uses this format, so addresses can be compared as text."""
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def pci_id(address: str) -> str:
    """The id of a device that is known by its PCI address. Mesos allows no colon in it."""
    return f"pci-{address.replace(':', '-')}"
