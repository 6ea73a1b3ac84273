"""Keep a probe's result until a reboot or a change of driver, so that a launch need not probe."""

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

_READ = (
    "/proc/sys/kernel/random/boot_id",
    "/proc/driver/nvidia/version",
    "/sys/module/amdgpu/srcversion",
    "/sys/module/i915/srcversion",
    "/sys/module/xe/srcversion",
)
_LISTED = ("/dev/nvidia*", "/dev/dri/*", "/proc/driver/nvidia/capabilities/gpu*/mig/gi*/ci*")
_PER_TASK = ("MESOS_", "LIBPROCESS_", "PWD", "OLDPWD", "SHLVL", "_")


def load() -> Inventory | None:
    with contextlib.suppress(OSError, ValueError):
        with open(os.open(_path(), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():  # Anyone can write in that folder.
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
    """Drivers obey many variables, so all of them count but those that differ for each task."""
    env = sorted(item for item in os.environ.items() if not item[0].startswith(_PER_TASK))
    facts: list[object] = [__version__, sys.prefix, env]
    for path in _READ:
        with contextlib.suppress(OSError):
            facts.append(Path(path).read_bytes())
    facts += [sorted(glob.glob(pattern)) for pattern in _LISTED]
    drivers = ["/etc/ld.so.cache", f"{os.environ.get('OCL_ICD_VENDORS', '/etc/OpenCL/vendors')}/*"]
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        drivers += [f"{folder}/libnvidia-ml.so.1", f"{folder}/libcuda.so.1"]
    for path in sorted(path for pattern in drivers for path in glob.glob(pattern)):
        with contextlib.suppress(OSError):
            facts.append((path, os.stat(path).st_mtime_ns))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
