"""The CUDA driver through ctypes, so that the tests need no toolkit."""

import ctypes
import functools
import uuid
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

_NO_DEVICE = 100
_PARAMETERS = {  # from cuda.h
    "cuInit": [c_uint],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetUuid": [c_void_p, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxGetDevice": [POINTER(c_int)],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}


class CudaError(Exception):
    def __init__(self, function, status):
        super().__init__(f"{function} gave CUresult {status}")
        self.status = status


@functools.cache
def _library():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    function = getattr(_library(), name)
    function.argtypes = _PARAMETERS[name]
    if status := function(*arguments):
        raise CudaError(name, status)


def get(name, *arguments):
    """Call a function whose first parameter points to its result, and return that."""
    result = _PARAMETERS[name][0]._type_()
    call(name, byref(result), *arguments)
    return result


def visible_uuids():
    try:
        call("cuInit", 0)
    except CudaError as error:
        if error.status == _NO_DEVICE:
            return []
        raise
    return [_uuid(get("cuDeviceGet", n)) for n in range(get("cuDeviceGetCount").value)]


def current_uuid():
    """The GPU on which this thread's kernels run."""
    return _uuid(get("cuCtxGetDevice"))


def _uuid(device):
    raw = ctypes.create_string_buffer(16)
    call("cuDeviceGetUuid", raw, device)
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"
