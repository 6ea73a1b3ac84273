"""NVIDIA GPUs, through pynvml."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pynvml

from gangline.discovery.devices import Cuda, Device, pci_address
from gangline.discovery.probes import Piece, ProbeError


def pieces() -> Iterator[Piece]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise ProbeError("NVIDIA's driver is not installed") from error
        raise ProbeError(str(error)) from error
    for index in range(count):
        yield f"GPU {index}", partial(_read_gpu, index)


def _read_gpu(index: int) -> list[Device]:
    try:
        return [_describe(pynvml.nvmlDeviceGetHandleByIndex(index))]
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            return []  # A devices cgroup hides it from CUDA too.
        raise ProbeError(str(error)) from error


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """Any field may be missing, by the model, the platform or the library's age."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


def _describe(gpu: Any) -> Device:
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    pci = _optional(pynvml.nvmlDeviceGetPciInfo, gpu)
    capability = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, gpu)
    version = _optional(pynvml.nvmlSystemGetCudaDriverVersion)
    ecc = _optional(pynvml.nvmlDeviceGetEccMode, gpu)
    return Device(
        name=_optional(pynvml.nvmlDeviceGetName, gpu) or "unknown",
        vendor="NVIDIA",
        type="gpu",
        memory_mib=memory.total >> 20 if memory else None,
        uuid=_optional(pynvml.nvmlDeviceGetUUID, gpu),
        pci_address=pci_address(pci.domain, pci.bus, pci.device, 0) if pci else None,
        cuda=Cuda(
            compute_capability="{}.{}".format(*capability) if capability else None,
            version=f"{version // 1000}.{version % 1000 // 10}" if version else None,
            driver_version=_optional(pynvml.nvmlSystemGetDriverVersion),
            minor_number=_optional(pynvml.nvmlDeviceGetMinorNumber, gpu),
            ecc=bool(ecc[0]) if ecc else None,
        ),
    )
