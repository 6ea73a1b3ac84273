"""The folder that all of a host's users share, for what must not survive a reboot."""

import contextlib
import os
import stat
from pathlib import Path


def runtime_folder() -> Path:
    """Create it if need be. Raises OSError."""
    folder = Path(os.environ.get("GANGLINE_RUNTIME_DIR") or _shared_parent() / "gangline")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def _shared_parent() -> Path:
    # Judged by the mode and not by our own access, or root and other users would part ways.
    with contextlib.suppress(OSError):
        if os.stat("/run/lock").st_mode & stat.S_IWOTH:
            return Path("/run/lock")
    return Path("/tmp")
