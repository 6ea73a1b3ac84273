"""Run a small test kernel on each OpenCL device, and report the devices on which it worked."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from gangline.discovery.devices import Device
from gangline.discovery.probes import Piece, ProbeError, opencl

_SOURCE = "__kernel void square(__global int *x) { int n = get_global_id(0); x[n] = n * n; }"
_ITEMS = 1024


def pieces() -> Iterator[Piece]:
    for platform_name, read in opencl.pieces():
        devices: list[Device] = []
        yield platform_name, partial(_list, read, devices)
        for device in devices:
            yield f"{platform_name}, device {devices.index(device)}", partial(_run, device)


def _list(read: Any, devices: list[Device]) -> list[Device]:
    devices += read()
    return []


def _run(device: Device) -> list[Device]:
    assert device.opencl
    squares = np.zeros(_ITEMS, np.int32)
    try:
        platform = cl.get_platforms()[device.opencl.platform_index]
        context = cl.Context([platform.get_devices()[device.opencl.device_index]])
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, squares.nbytes)
        cl.Program(context, _SOURCE).build().square(queue, (_ITEMS,), None, buffer)
        cl.enqueue_copy(queue, squares, buffer)
    except cl.Error as error:
        raise ProbeError(str(error).partition("\n")[0]) from error
    if not np.array_equal(squares, np.arange(_ITEMS) ** 2):
        raise ProbeError("the kernel gave wrong results")
    return [device]
