"""Other builds of the stand-in NVIDIA libraries: an old driver's, and the CUDA toolkit's stubs."""

import os
import subprocess
from pathlib import Path

_SOURCES = {"libnvidia-ml.so.1": "nvml.c", "libcuda.so.1": "cuda.c"}


def load_first(monkeypatch, folder, library, variant):
    """Have child processes load the "R470" or "STUB" build of `library`. Call after `machine`."""
    source = Path(__file__).parent / "drivers" / _SOURCES[library]
    command = ["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-D{variant}", "-o", folder / library]
    subprocess.run([*command, source], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
