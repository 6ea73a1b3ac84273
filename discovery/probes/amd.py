"""What AMD's OpenCL driver leaves out: a GPU's PCI domain, its UUID and, at times, its name."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gangline.discovery.devices import Device, pci_address, pci_id

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")

# By PCI device id. The driver takes board names from libdrm's list, which may be old or absent.
INSTINCT_NAMES = {
    0x738C: "AMD Instinct MI100",
    0x7408: "AMD Instinct MI250X",
    0x740C: "AMD Instinct MI250X / MI250",
    0x740F: "AMD Instinct MI210",
    0x74A0: "AMD Instinct MI300A",
    0x74A1: "AMD Instinct MI300X",
    0x74A2: "AMD Instinct MI308X",
    0x74A5: "AMD Instinct MI325X",
    0x74B5: "AMD Instinct MI300X VF",
    0x75A0: "AMD Instinct MI350X",
    0x75A3: "AMD Instinct MI355X",
}


def located(
    devices: Sequence[Device], slots: Sequence[tuple[int, int, int] | None]
) -> list[Device]:
    """Add the PCI addresses and UUIDs of one platform's devices.

    `slots` has each one's bus, device and function, which is all that AMD's driver tells. It lists
    GPUs in the kernel's order, so that order tells apart those that differ only in their domain.
    """
    nodes = list(_kernel_gpus())
    result = list(devices)
    for slot in filter(None, set(slots)):
        places = [n for n, each in enumerate(slots) if each == slot]
        location = slot[0] << 8 | slot[1] << 3 | slot[2]
        known = [node for node in nodes if node["location_id"] & 0xFFFF == location] or [{}]
        if len(known) != len(places):
            continue  # There is no telling which is which.
        for place, node in zip(places, known, strict=True):
            result[place] = replace(
                devices[place],
                pci_address=pci_address(node.get("domain", 0), *slot),
                rocm_uuid=f"GPU-{node['unique_id']:016x}" if node.get("unique_id") else None,
                # Agents' gpu_ids hold ids with a domain of 0, so keep those that are unique.
                id=pci_id(pci_address(0, *slot)) if len(places) == 1 else "",
            )
    return result


def _kernel_gpus() -> Iterator[dict[str, int]]:
    for path in sorted(KFD_NODES.glob("*/properties"), key=lambda path: int(path.parent.name)):
        # The file of a GPU that a cgroup denies cannot be read, and the driver skips that GPU too.
        with contextlib.suppress(OSError, ValueError):
            lines = map(str.split, path.read_text().splitlines())
            node = {name: int(value) for name, value in lines}
            if node.get("simd_count"):  # The other nodes are cpus.
                yield node
