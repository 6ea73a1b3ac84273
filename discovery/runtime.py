"""The runtime folder, which all users of a host share, for files that must not survive a reboot."""

import contextlib
import os
import stat
from pathlib import Path


def runtime_path() -> Path:
    return Path(os.environ.get("GANGLINE_RUNTIME_DIR") or _shared_parent() / "gangline")


def runtime_folder() -> Path:
    """Return the folder, after creating it if it is missing. Raises OSError."""
    folder = runtime_path()
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def _shared_parent() -> Path:
    # Test the folder's mode, not whether this process can write to it. Otherwise root and other
    # users could choose different folders.
    with contextlib.suppress(OSError):
        if os.stat("/run/lock").st_mode & stat.S_IWOTH:
            return Path("/run/lock")
    return Path("/tmp")
