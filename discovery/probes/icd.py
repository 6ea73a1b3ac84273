"""Load the library that each .icd file names. OpenCL's loader silently skips those that fail."""

import ctypes
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gangline.discovery.devices import Device
from gangline.discovery.probes import Piece, ProbeError


def pieces() -> Iterator[Piece]:
    folder = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    chosen = Path(os.environ.get("OCL_ICD_VENDORS") or folder)
    if chosen.suffix == ".icd" and not chosen.is_dir():
        files = [folder / chosen if (folder / chosen).exists() else chosen]
    else:
        files = sorted(chosen.glob("*.icd"))
    for file in files:
        yield str(file), partial(_load, file)


def _load(file: Path) -> list[Device]:
    try:
        ctypes.CDLL(os.fsdecode(file.read_bytes().strip()))
    except OSError as error:
        raise ProbeError(str(error)) from error
    return []
