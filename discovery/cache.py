"""Cache the probed inventory until a reboot or a driver change, so that launches skip probing."""

import contextlib
import glob
import hashlib
import os
import sys
from pathlib import Path

from gangline import __version__
from gangline.discovery.devices import Inventory
from gangline.discovery.runtime import runtime_folder
from gangline.home import write_private
from gangline.protocol import codec

_FINGERPRINT_FILES = (
    "/proc/sys/kernel/random/boot_id",
    "/proc/driver/nvidia/version",
    "/sys/module/amdgpu/srcversion",
    "/sys/module/i915/srcversion",
    "/sys/module/xe/srcversion",
)
_FINGERPRINT_GLOBS = (
    "/dev/nvidia*",
    "/dev/dri/*",
    "/proc/driver/nvidia/capabilities/gpu*/mig/gi*/ci*",
)
_PER_TASK_ENV_PREFIXES = ("MESOS_", "LIBPROCESS_", "PWD", "OLDPWD", "SHLVL", "_")


def load() -> Inventory | None:
    with contextlib.suppress(OSError, ValueError):
        with open(os.open(_path(), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            # Every user can write to the runtime folder, so trust only a file that we own.
            if os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            key, inventory = codec.decode(file.read(), tuple[str, Inventory])
        if key == _fingerprint():
            return inventory
    return None


def save(inventory: Inventory) -> None:
    with contextlib.suppress(OSError):
        write_private(_path(), codec.encode((_fingerprint(), inventory)).decode())


def _path() -> Path:
    return runtime_folder() / f"inventory-{os.getuid()}.json"


def _fingerprint() -> str:
    """A hash of everything that can change a probe's result. The cache is valid while it matches.

    Drivers read many environment variables, so the hash covers the whole environment, except for
    the variables that differ from task to task.
    """
    env = sorted(
        item for item in os.environ.items() if not item[0].startswith(_PER_TASK_ENV_PREFIXES)
    )
    facts: list[object] = [__version__, sys.prefix, env]
    for path in _FINGERPRINT_FILES:
        with contextlib.suppress(OSError):
            facts.append(Path(path).read_bytes())
    facts += [sorted(glob.glob(pattern)) for pattern in _FINGERPRINT_GLOBS]
    drivers = ["/etc/ld.so.cache", f"{os.environ.get('OCL_ICD_VENDORS', '/etc/OpenCL/vendors')}/*"]
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        drivers += [f"{folder}/libnvidia-ml.so.1", f"{folder}/libcuda.so.1"]
    for path in sorted(path for pattern in drivers for path in glob.glob(pattern)):
        with contextlib.suppress(OSError):
            facts.append((path, os.stat(path).st_mtime_ns))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
