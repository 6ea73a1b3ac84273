"""`ask.py QUESTION [ARGUMENT]` prints as JSON what a driver or the kernel tells this process.

It uses none of Gangline's code, whose assumptions are what the tests check.
"""

import ctypes
import errno
import json
import os
import sys
import uuid

import libcuda

_CL_DEVICE_UUID_KHR = 0x106A


def nvml():
    """The UUID or the error at each index that NVML counts. If it cannot count, that error."""
    import pynvml

    def at(index):
        try:
            return pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            return type(error).__name__

    try:
        pynvml.nvmlInit()
        return [at(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        return type(error).__name__


def cuda():
    return libcuda.visible_uuids()


def opencl():
    import pyopencl as cl

    try:
        platforms = [each for each in cl.get_platforms() if "NVIDIA" in each.name]
        return [_opencl_uuid(device) for each in platforms for device in each.get_devices()]
    except cl.Error as error:
        if error.code in (cl.status_code.PLATFORM_NOT_FOUND_KHR, cl.status_code.DEVICE_NOT_FOUND):
            return []
        raise


def pyopencl_choice():
    import pyopencl as cl

    return [_opencl_uuid(device) for device in cl.choose_devices(interactive=False)]


def node(path):
    """What access(2) and open(2) say of reading and writing a device node."""
    libc = ctypes.CDLL(None, use_errno=True)

    def outcome(result):
        return errno.errorcode[ctypes.get_errno()] if result < 0 else "allowed"

    return {
        "access": outcome(libc.access(path.encode(), os.R_OK | os.W_OK)),
        "open": outcome(libc.open(path.encode(), os.O_RDWR)),
    }


def _opencl_uuid(device):
    import pyopencl as cl

    raw = ctypes.create_string_buffer(16)
    status = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo(
        ctypes.c_void_p(device.int_ptr), _CL_DEVICE_UUID_KHR, ctypes.c_size_t(16), raw, None
    )
    return f"no UUID (error {status})" if status else f"GPU-{uuid.UUID(bytes=raw.raw)}"


question, *arguments = sys.argv[1:]
# On a line of its own, in case a driver has printed something.
print(f"\nanswer: {json.dumps(globals()[question](*arguments))}", flush=True)
