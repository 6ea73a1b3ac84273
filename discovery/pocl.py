"""What PoCL, the OpenCL driver for CPUs, needs from the system."""

import shutil
from pathlib import Path

PLATFORM = "Portable Computing Language"
INSTALL = "on Debian 12: apt install pocl-opencl-icd"

# Each file that the linker needs, its Debian package, and where Debian, Fedora and Arch keep it.
_LINKER_INPUTS = (
    ("libc.so", "libc6-dev", ("lib/*-linux-gnu*/libc.so", "lib64/libc.so", "lib/libc.so")),
    ("libgcc.a", "libgcc-12-dev", ("lib/gcc/*/*/libgcc.a", "lib64/gcc/*/*/libgcc.a")),
)


def unknown_processor(build_log: str) -> str | None:
    """If this is why a kernel does not build, say so and name the cure.

    PoCL's wheel has LLVM 14, which cannot name later processors such as Zen 5. Debian's build goes
    by the processor's features, and is listed before the wheel's.
    """
    if "unknown target CPU" not in build_log:
        return None
    return f"this PoCL is older than the processor, so the system's is needed ({INSTALL})"


def missing_for_linking(prefix: Path = Path("/usr")) -> str | None:
    """Describe the files that PoCL needs to link a kernel but cannot find, and their packages.

    Without these files PoCL still lists its devices, but aborts when a kernel first runs. Call this
    only after such a failure: on a working system the files may be somewhere that we do not look.
    """
    missing = {} if shutil.which("ld") else {"ld": "binutils"}
    for name, package, patterns in _LINKER_INPUTS:
        if not any(path for pattern in patterns for path in prefix.glob(pattern)):
            missing[name] = package
    if not missing:
        return None
    return f"{', '.join(missing)} (on Debian 12: apt install {' '.join(missing.values())})"
