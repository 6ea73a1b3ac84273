"""Turn Apache's `mesos.scheduler` release into `mesos-master` and `mesos-agent` commands."""

import ctypes
import os
import platform
import shlex
import sys
import tarfile
import tempfile
from pathlib import Path

from gangline.localcluster.download import Progress, download
from gangline.localcluster.elf import detach_unused_libraries

_ARCHIVE = "mesos.scheduler-1.11.0.linux-x86_64.tar.gz"
_SHA256 = "1d376f20bca6d05ee8b90c1c123a452b28753497ccc2f1c80ea3ac94c12e8f6e"
_SYSROOT = "GANGLINE_MESOS_SYSROOT"


class LocalClusterError(Exception):
    """The local cluster could not be installed or started."""


def obstacle() -> str | None:
    """The reason why this machine cannot run the local Mesos, or None if it can."""
    if os.environ.get(_SYSROOT):
        return None
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return f"the local Mesos needs Linux x86-64, not {platform.system()} {platform.machine()}"
    try:
        ctypes.CDLL("libsasl2.so.2")
    except OSError:
        return "the local Mesos needs libsasl2.so.2 (on Debian 12: apt install libsasl2-2)"
    return None


def fetch_library(progress: Progress | None = None) -> Path:
    """The path of libmesos, which is downloaded into the user's cache on first use."""
    if reason := obstacle():
        raise LocalClusterError(reason)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gangline").absolute()
    library = cache / "libmesos-1.11.0.so"
    if library.exists():
        return library
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            archive = Path(scratch, _ARCHIVE)
            download("mesos.scheduler", archive, _SHA256, progress)
            with tarfile.open(archive) as tar:
                member = tar.extractfile(next(m for m in tar if m.name.endswith("/_scheduler.so")))
                assert member is not None
                elf = bytearray(member.read())
            detach_unused_libraries(elf)
            unfinished = Path(scratch, library.name)
            unfinished.write_bytes(elf)
            unfinished.rename(library)
    except OSError as error:
        raise LocalClusterError(f"cannot download Mesos 1.11.0 into {cache}: {error}") from error
    return library


def write_commands(folder: Path, library: Path) -> None:
    """Write the master's, the agent's and the containerizer's commands into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    start = "import sys; sys.path.append(sys.argv.pop(1)); import daemons; daemons.main()"
    python = [*_interpreter(), "-ISB", "-c", start, str(Path(__file__).parent)]
    for name in ("mesos-master", "mesos-agent", "mesos-containerizer"):
        command = folder / name
        line = shlex.join([*python, str(library), str(command)])
        command.write_bytes(os.fsencode(f'#!/bin/sh\nexec {line} "$@"\n'))
        command.chmod(0o755)


def _interpreter() -> list[str]:
    """The command that runs Python for the daemons.

    Normally it is this interpreter. Under emulation it is qemu-user with the x86-64 Python that
    scripts/with-mesos.sh unpacks.
    """
    root = os.environ.get(_SYSROOT)
    if not root:
        return [os.path.realpath(sys.executable)]
    libraries = f"{root}/lib/x86_64-linux-gnu"
    return [
        "qemu-x86_64",
        f"{libraries}/ld-linux-x86-64.so.2",
        "--inhibit-cache",
        "--library-path",
        f"{libraries}:{root}/usr/lib/x86_64-linux-gnu",
        f"{root}/usr/bin/python3.11",
    ]
