"""NVIDIA GPUs, their MIG slices and their links, through pynvml."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pynvml

from gangline.discovery.devices import Cuda, Device, Link, cuda_version, pci_address
from gangline.discovery.probes import MISMATCH, NOT_INSTALLED, NOT_LOADED, STUB, Piece, ProbeError

# Newer releases of pynvml report some of the driver's missing functions with an error of their own.
ERRORS = (pynvml.NVMLError, getattr(pynvml, "NVMLLibraryMismatchError", pynvml.NVMLError))
_INIT_ERRORS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: NOT_INSTALLED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: MISMATCH,
}
_PCIE_LEVELS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
_MAX_NVLINKS = 36
_CPU_MASK_WORDS = 64

_Found = list[tuple[Any, Device]]


def pieces() -> Iterator[Piece]:
    start()
    try:
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise ProbeError(str(error)) from error
    found: _Found = []
    for index in range(count):
        yield f"GPU {index}", partial(_read_gpu, index, found)
    if len(found) > 1:
        yield "links", partial(_read_links, found)


def start() -> None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        # The stub claims that the driver is not loaded, and only its error text gives it away.
        not_loaded = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED
        if not_loaded and "stub" in (optional(pynvml.nvmlErrorString, error.value) or ""):
            raise ProbeError(f"libnvidia-ml {STUB}") from error
        raise ProbeError(_INIT_ERRORS.get(error.value, str(error))) from error


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Run an NVML query, and return None if it fails. Only a lost GPU raises an error.

    Any query may be unsupported by the GPU model, the platform or an old library.
    """
    try:
        return query(*arguments)
    except pynvml.NVMLError_GpuIsLost:
        raise
    except ERRORS:
        return None


def if_present(name: str, *arguments: object) -> Any:
    """Like `optional`, for a query that older releases of pynvml do not have."""
    return optional(getattr(pynvml, name), *arguments) if hasattr(pynvml, name) else None


def slice_handles(gpu: Any) -> dict[str, Any]:
    """The handle of each of the GPU's MIG slices, by UUID."""
    handles = {}
    for place in range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0):
        handle = optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, place)
        if handle and (uuid := optional(pynvml.nvmlDeviceGetUUID, handle)):
            handles[uuid] = handle
    return handles


def _read_gpu(index: int, found: _Found) -> list[Device]:
    try:
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        device = _describe(gpu)
        slices = _slices(gpu, device) if device.cuda and device.cuda.mig else []
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            return []  # A devices cgroup blocks this GPU, so CUDA cannot see it either.
        raise ProbeError(str(error)) from error
    found.append((gpu, device))
    return [device, *slices]


def _describe(gpu: Any) -> Device:
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    capability = optional(pynvml.nvmlDeviceGetCudaComputeCapability, gpu)
    ecc = optional(pynvml.nvmlDeviceGetEccMode, gpu)
    mig = optional(pynvml.nvmlDeviceGetMigMode, gpu)
    cpu_mask = optional(pynvml.nvmlDeviceGetCpuAffinity, gpu, _CPU_MASK_WORDS) or ()
    numa_node = if_present("nvmlDeviceGetNumaNodeId", gpu)
    return Device(
        name=optional(pynvml.nvmlDeviceGetName, gpu) or "unknown",
        vendor="NVIDIA",
        type="gpu",
        memory_mib=memory.total >> 20 if memory else None,
        uuid=optional(pynvml.nvmlDeviceGetUUID, gpu),
        pci_address=_address(optional(pynvml.nvmlDeviceGetPciInfo, gpu)),
        numa_node=numa_node if numa_node is not None and numa_node >= 0 else None,
        near_cpus=tuple(
            64 * n + bit for n, word in enumerate(cpu_mask) for bit in range(64) if word >> bit & 1
        ),
        cuda=Cuda(
            compute_capability="{}.{}".format(*capability) if capability else None,
            version=cuda_version(optional(pynvml.nvmlSystemGetCudaDriverVersion)),
            driver_version=optional(pynvml.nvmlSystemGetDriverVersion),
            minor_number=optional(pynvml.nvmlDeviceGetMinorNumber, gpu),
            ecc=bool(ecc[0]) if ecc else None,
            mig=bool(mig and mig[0]),
        ),
    )


def _slices(gpu: Any, parent: Device) -> list[Device]:
    slices = []
    for uuid, handle in slice_handles(gpu).items():
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        slices.append(
            replace(
                parent,
                name=optional(pynvml.nvmlDeviceGetName, handle) or f"{parent.name} MIG",
                memory_mib=memory.total >> 20 if memory else None,
                uuid=uuid,
                parent=parent.uuid,
            )
        )
    return slices


def _read_links(found: _Found) -> list[Device]:
    try:
        nvlinks = {device: _nvlinks(gpu) for gpu, device in found}
        return [
            replace(device, links=tuple(_links(gpu, device, found, nvlinks)))
            for gpu, device in found
        ]
    except pynvml.NVMLError as error:
        raise ProbeError(str(error)) from error


def _links(
    gpu: Any, device: Device, found: _Found, nvlinks: dict[Device, Counter[str | None]]
) -> Iterator[Link]:
    for other, peer in found:
        if peer is device or not peer.uuid:
            continue
        switched = min(nvlinks[device]["switch"], nvlinks[peer]["switch"])
        if count := switched + nvlinks[device][peer.pci_address]:
            yield Link(peer.uuid, f"NV{count}")
        elif (
            level := optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, gpu, other)
        ) in _PCIE_LEVELS:
            yield Link(peer.uuid, _PCIE_LEVELS[level])


def _nvlinks(gpu: Any) -> Counter[str | None]:
    """How many active links lead to each PCI address, or to a switch."""
    ends: Counter[str | None] = Counter()
    for link in range(_MAX_NVLINKS):
        if optional(pynvml.nvmlDeviceGetNvLinkState, gpu, link):
            kind = optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, gpu, link)
            if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                ends["switch"] += 1
            elif pci := optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, gpu, link):
                ends[_address(pci)] += 1
    return ends


def _address(pci: Any) -> str | None:
    return pci_address(pci.domain, pci.bus, pci.device, 0) if pci else None
