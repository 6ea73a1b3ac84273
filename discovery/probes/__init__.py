"""Code that calls drivers. It runs only in a child process, because drivers can crash or hang.

Each probe module has a function `pieces()`, which yields the parts that can be read separately,
such as one GPU or one OpenCL platform. If reading a piece crashes or hangs,
`gangline.discovery.probing` starts the probe again and tells it to skip that piece.
"""

import json
import os
from collections.abc import Callable

from gangline.discovery.devices import Device

# Phrases that probes put in their notes. `doctor` searches for them to identify the cause.
NOT_INSTALLED = "NVIDIA's driver is not installed"
NOT_LOADED = "NVIDIA's kernel module is not loaded"
MISMATCH = "the driver's library and its kernel module have different versions"
STUB = "is the CUDA toolkit's stub"
DOES_NOT_START = "does not start"
NO_MEMORY = "it cannot reserve memory"
NOT_READY = "a daemon that the driver needs is not ready"
WRONG_COMPAT = "libcuda is newer than the kernel module, and these GPUs do not allow that"
NO_MPS = "it cannot reach the MPS daemon"
NO_ICD = "there is no driver (ICD)"
NOT_LISTED = "OpenCL no longer lists it"
DOES_NOT_BUILD = "the kernel does not build"

# The variable that gives the kernel probe its device, and the piece in which the kernel runs.
KERNEL_DEVICE = "GANGLINE_KERNEL_DEVICE"
RUNNING = "running"

Piece = tuple[str, Callable[[], list[Device]]]
"""The piece's name, which appears in failure notes, and the function that reads the piece."""


class ProbeError(Exception):
    """A probe could not read something. The message becomes a note in the inventory."""


def reporter() -> Callable[[object], None]:
    """Return a function that writes a value to standard output as one line of JSON.

    All other output is redirected to standard error, because drivers print messages of their own.
    """
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return lambda value: print(json.dumps(value), file=report, flush=True)
