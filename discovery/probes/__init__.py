"""Code that calls drivers. It runs only in a child process, since drivers crash and hang.

Each probe module has a `pieces()` that yields what it can read piece by piece, so that
`gangline.discovery.probing` can start it again without the piece that brought it down.
"""

import json
import os
from collections.abc import Callable

from gangline.discovery.devices import Device

# Words in notes, by which the doctor knows the cause.
NOT_INSTALLED = "NVIDIA's driver is not installed"
NOT_LOADED = "NVIDIA's kernel module is not loaded"
MISMATCH = "the driver's library and its kernel module have different versions"
DOES_NOT_START = "does not start"
NO_ICD = "there is no driver (ICD)"

Piece = tuple[str, Callable[[], list[Device]]]
"""A name to blame, and the function that reads that piece."""


class ProbeError(Exception):
    """Its message becomes a note in the inventory."""


def reporter() -> Callable[[object], None]:
    """Take standard output for lines of JSON, away from drivers that print what they like."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return lambda value: print(json.dumps(value), file=report, flush=True)
