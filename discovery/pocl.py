"""What PoCL, the OpenCL driver for CPUs, needs from the system."""

import shutil
from pathlib import Path

INSTALL = "on Debian 12: apt install pocl-opencl-icd"

# Where Debian, Fedora and Arch keep what the linker is asked for.
_LINKED = (
    ("libc.so", "libc6-dev", ("lib/*-linux-gnu*/libc.so", "lib64/libc.so", "lib/libc.so")),
    ("libgcc.a", "libgcc-12-dev", ("lib/gcc/*/*/libgcc.a", "lib64/gcc/*/*/libgcc.a")),
)


def missing_for_linking(prefix: Path = Path("/usr")) -> str | None:
    """The files that PoCL lacks to link a kernel, and their packages, in words.

    It lists its devices without them, and aborts when a kernel first runs. Ask only after such a
    failure, because a system may keep the files elsewhere.
    """
    missing = {} if shutil.which("ld") else {"ld": "binutils"}
    for name, package, patterns in _LINKED:
        if not any(path for pattern in patterns for path in prefix.glob(pattern)):
            missing[name] = package
    if not missing:
        return None
    return f"{', '.join(missing)} (on Debian 12: apt install {' '.join(missing.values())})"
