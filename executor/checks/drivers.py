"""Print a `DriverView`. Unlike a probe, this child process keeps the rank's masks."""

import os
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import pynvml
import pyopencl as cl

from gangline.discovery import Device
from gangline.discovery.access import denied_nodes
from gangline.discovery.probes import Piece, ProbeError, cuda, opencl, reporter
from gangline.executor.checks import DriverView


def main() -> None:
    report = reporter()
    in_opencl = _devices(opencl.pieces())
    view = DriverView(
        cuda=_devices(cuda.pieces()),
        opencl=in_opencl,
        selected=_selected(in_opencl),
        denied_nodes=tuple(denied_nodes()),
        persistent=dict(_persistence_modes()),
    )
    report(msgspec.to_builtins(view))
    os._exit(0)  # A driver's exit handlers can hang.


def _devices(pieces: Iterator[Piece]) -> tuple[Device, ...]:
    """A driver that fails shows nothing. The check of the host's devices says why it fails."""
    devices = []
    with suppress(ProbeError):
        for _, read in pieces:
            with suppress(ProbeError):
                devices += read()
    return tuple(devices)


def _selected(devices: tuple[Device, ...]) -> Device | None:
    try:
        chosen = cl.choose_devices(interactive=False)[0]
        place = (
            cl.get_platforms().index(chosen.platform),
            chosen.platform.get_devices().index(chosen),
        )
    except (cl.Error, RuntimeError):
        return None
    places = {(d.opencl.platform_index, d.opencl.device_index): d for d in devices if d.opencl}
    return places.get(place)


def _persistence_modes() -> Iterator[tuple[str, bool]]:
    # There may be no NVIDIA driver, and a GPU may be denied or, as under WSL, have no such mode.
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):
                gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                yield pynvml.nvmlDeviceGetUUID(gpu), bool(pynvml.nvmlDeviceGetPersistenceMode(gpu))


if __name__ == "__main__":
    main()
