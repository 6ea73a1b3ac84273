"""Cache the probed inventory until a reboot or a driver change, so that launches skip probing.

Every user can write to the runtime folder. So each has a file of its own, and reads only that file
and the one of the user that the scheduler's probes run as.
"""

import contextlib
import glob
import hashlib
import os
import pwd
import sys
from collections.abc import Sequence
from pathlib import Path

from gangline import __version__
from gangline.discovery.devices import Inventory
from gangline.discovery.runtime import runtime_folder
from gangline.home import replace_file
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
_PER_TASK_PREFIXES = ("MESOS_", "LIBPROCESS_")
_PER_TASK_NAMES = frozenset({"HOME", "LOGNAME", "MAIL", "OLDPWD", "PWD", "SHLVL", "USER", "_"})


def load(denied_nodes: Sequence[str], probe_user: str | None = None) -> Inventory | None:
    """An inventory that is still valid, from a probe that saw every GPU that we may open."""
    owners = [os.getuid()]
    with contextlib.suppress(KeyError):  # The scheduler reports a probe user who has no account.
        owners[:0] = [pwd.getpwnam(probe_user).pw_uid] if probe_user else []
    for owner in dict.fromkeys(owners):
        if (inventory := _read(owner)) and set(inventory.denied_nodes) <= set(denied_nodes):
            return inventory
    return None


def save(inventory: Inventory) -> None:
    """Replace this user's file, unless it is from a probe that was allowed to see more."""
    known = _read(os.getuid())
    if known and set(known.denied_nodes) < set(inventory.denied_nodes):
        return
    with contextlib.suppress(OSError):  # Without a cache, launches are only slower.
        text = codec.encode((_fingerprint(), inventory)).decode()
        replace_file(_path(os.getuid()), text, 0o644)


def _read(owner: int) -> Inventory | None:
    with contextlib.suppress(OSError, ValueError):  # A missing or damaged file is a cache miss.
        with open(os.open(_path(owner), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            if os.fstat(file.fileno()).st_uid != owner:
                return None
            key, inventory = codec.decode(file.read(), tuple[str, Inventory])
        if key == _fingerprint():
            return inventory
    return None


def _path(owner: int) -> Path:
    return runtime_folder() / f"inventory-{owner}.json"


def _fingerprint() -> str:
    """A hash of everything that can change a probe's result. The cache is valid while it matches.

    Drivers read many environment variables, so the hash covers the whole environment, except for
    the variables that differ from task to task and from user to user.
    """
    env = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name not in _PER_TASK_NAMES and not name.startswith(_PER_TASK_PREFIXES)
    )
    facts: list[object] = [__version__, sys.prefix, env]
    for path in _FINGERPRINT_FILES:
        with contextlib.suppress(OSError):  # That driver is not installed.
            facts.append(Path(path).read_bytes())
    facts += [sorted(glob.glob(pattern)) for pattern in _FINGERPRINT_GLOBS]
    drivers = ["/etc/ld.so.cache", f"{os.environ.get('OCL_ICD_VENDORS', '/etc/OpenCL/vendors')}/*"]
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        drivers += [f"{folder}/libnvidia-ml.so.1", f"{folder}/libcuda.so.1"]
    for path in sorted(path for pattern in drivers for path in glob.glob(pattern)):
        with contextlib.suppress(OSError):  # It is a dangling link.
            facts.append((path, os.stat(path).st_mtime_ns))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
