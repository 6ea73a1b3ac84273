"""Run a small test kernel on one OpenCL device, and report the device if the kernel worked.

The device is given as JSON in the variable `KERNEL_DEVICE`. No other device is opened, because the
others may belong to other jobs.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from gangline.discovery.devices import Device, OpenCL
from gangline.discovery.probes import (
    DOES_NOT_BUILD,
    KERNEL_DEVICE,
    NOT_LISTED,
    RUNNING,
    Piece,
    ProbeError,
    opencl,
)
from gangline.protocol import codec

_SOURCE = "__kernel void square(__global int *x) { int n = get_global_id(0); x[n] = n * n; }"
_ITEMS = 1024


def pieces() -> Iterator[Piece]:
    listed: list[Device] = []
    for name, read in opencl.pieces():
        yield name, partial(_list, read, listed)
    yield RUNNING, partial(_run, codec.decode(os.environ[KERNEL_DEVICE], Device), listed)


def _list(read: Callable[[], list[Device]], listed: list[Device]) -> list[Device]:
    listed += read()
    return []


def _locate(device: Device, listed: Sequence[Device]) -> OpenCL:
    """Where OpenCL lists the device now. A cgroup or a fault may have changed the numbering."""
    before = device.opencl
    assert before

    def matches(seen: Device, now: OpenCL) -> bool:
        if known := {seen.uuid, seen.pci_address} - {None}:
            return bool(known & {device.uuid, device.pci_address})
        return now.device_index == before.device_index

    places = [
        now
        for d in listed
        if (now := d.opencl) and now.platform == before.platform and matches(d, now)
    ]
    if not places:
        raise ProbeError(NOT_LISTED)
    # Several may match: platforms can share a name, and Mali's devices share a UUID.
    return max(
        places,
        key=lambda now: (
            now.device_index == before.device_index,
            now.platform_index == before.platform_index,
        ),
    )


def _run(device: Device, listed: Sequence[Device]) -> list[Device]:
    where = _locate(device, listed)
    squares = np.zeros(_ITEMS, np.int32)
    try:
        platform = cl.get_platforms()[where.platform_index]
        context = cl.Context([platform.get_devices()[where.device_index]])
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, squares.nbytes)
        _build(context).square(queue, (_ITEMS,), None, buffer)
        cl.enqueue_copy(queue, squares, buffer)
    except cl.Error as error:
        raise ProbeError(str(error).partition("\n")[0]) from error
    if not np.array_equal(squares, np.arange(_ITEMS) ** 2):
        raise ProbeError("the kernel gave wrong results")
    return [device]


def _build(context: Any) -> Any:
    try:
        return cl.Program(context, _SOURCE).build()
    except cl.Error as error:
        # pyopencl's message has the status, a heading, the compiler's log and the build options.
        status, *rest = str(error).split("\n\n")
        log = " ".join(" ".join(rest[1:-1]).split())
        raise ProbeError(f"{DOES_NOT_BUILD}: {log[:300] or status}") from error
