"""NVIDIA GPUs as the CUDA driver sees them. No context is created, so no GPU memory is taken."""

import ctypes
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

from gangline.discovery import probes
from gangline.discovery.devices import Cuda, Device, cuda_version, pci_address
from gangline.discovery.probes import Piece, ProbeError

# From cuda.h.
_MULTIPROCESSORS, _BLOCK_SHARED_MEMORY, _MULTIPROCESSOR_SHARED_MEMORY = 16, 8, 81
_PCI_DOMAIN, _PCI_BUS, _PCI_DEVICE = 50, 33, 34
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_STUB_LIBRARY = 34
_INIT_ERRORS = {
    2: probes.NO_MEMORY,
    100: "it sees no device",
    802: probes.NOT_READY,
    803: probes.MISMATCH,
    804: probes.WRONG_COMPAT,
    805: probes.NO_MPS,
}


def pieces() -> Iterator[Piece]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ProbeError("libcuda is not installed") from error
    if status := cuda.cuInit(0):
        raise ProbeError(f"{probes.DOES_NOT_START}: {_explain(cuda, status)}")
    for ordinal in range(_query(cuda, "cuDeviceGetCount", ctypes.c_int()) or 0):
        yield f"device {ordinal}", partial(_read_device, cuda, ordinal)


def _explain(cuda: ctypes.CDLL, status: int) -> str:
    if status == _STUB_LIBRARY:  # The stub cannot name its errors.
        return f"libcuda {probes.STUB}"
    name = ctypes.c_char_p()
    cuda.cuGetErrorName(status, ctypes.byref(name))
    error = f"{(name.value or b'an unnamed error').decode()} ({status})"
    return f"{error}: {_INIT_ERRORS[status]}" if status in _INIT_ERRORS else error


def _query(cuda: ctypes.CDLL, function: str, result: Any, *arguments: int) -> Any:
    """Call a CUDA function that writes to `result`, and return the value that it wrote.

    Returns None if the call fails, or if the library is too old to have the function.
    """
    call = getattr(cuda, function, None)
    if call is None or call(ctypes.byref(result), *arguments):
        return None
    return result.value if hasattr(result, "value") else bytes(result)


def _read_device(cuda: ctypes.CDLL, ordinal: int) -> list[Device]:
    handle = _query(cuda, "cuDeviceGet", ctypes.c_int(), ordinal)
    if handle is None:
        raise ProbeError("the driver returned no handle for this device")

    def attribute(code: int) -> Any:
        return _query(cuda, "cuDeviceGetAttribute", ctypes.c_int(), code, handle)

    name = _query(cuda, "cuDeviceGetName", ctypes.create_string_buffer(256), 256, handle)
    raw_uuid = _query(cuda, "cuDeviceGetUuid", (ctypes.c_ubyte * 16)(), handle)
    memory = _query(cuda, "cuDeviceTotalMem_v2", ctypes.c_size_t(), handle)
    domain, bus, slot = attribute(_PCI_DOMAIN), attribute(_PCI_BUS), attribute(_PCI_DEVICE)
    major = attribute(_CAPABILITY_MAJOR)
    details = Cuda(
        compute_capability=f"{major}.{attribute(_CAPABILITY_MINOR)}" if major else None,
        version=cuda_version(_query(cuda, "cuDriverGetVersion", ctypes.c_int())),
        ordinal=ordinal,
        multiprocessors=attribute(_MULTIPROCESSORS),
        shared_memory_per_block_bytes=attribute(_BLOCK_SHARED_MEMORY),
        shared_memory_per_multiprocessor_bytes=attribute(_MULTIPROCESSOR_SHARED_MEMORY),
    )
    return [
        Device(
            name=(name or b"unknown").decode(errors="replace"),
            vendor="NVIDIA",
            type="gpu",
            memory_mib=memory and memory >> 20,
            uuid=raw_uuid and f"GPU-{uuid.UUID(bytes=raw_uuid)}",
            pci_address=None if bus is None else pci_address(domain or 0, bus, slot or 0, 0),
            cuda=details,
        )
    ]
