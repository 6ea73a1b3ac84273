"""Find out whether this host can run images, by building a container from its own programs."""

import os
import stat
from contextlib import ExitStack
from pathlib import Path

from gangline.executor.errors import TaskError
from gangline.executor.images.apptainer import apptainer_command
from gangline.executor.images.cache import ImageCache
from gangline.executor.images.container import build_container
from gangline.images.mounts import Mount

_PROGRAM_FOLDERS = ("/bin", "/lib", "/lib64", "/usr")
_NO_NAMESPACES = (
    "allow user namespaces (sysctl user.max_user_namespaces, and an AppArmor profile on Ubuntu)"
)
_NO_OVERLAY = "use Linux 5.11 or later, and keep the image cache on ext4 or XFS"


def image_problem() -> str | None:
    """What the host lacks, and after the last semicolon what to do. None if it can run images."""
    try:
        apptainer_command()
        cache = ImageCache()
        if os.geteuid() == 0 and not cache.folder.parent.stat().st_mode & stat.S_IWOTH:
            return (
                f"only root can make an image cache in {cache.folder.parent}; "
                "let every user write there, with `chmod 1777`"
            )
        with ExitStack() as cleanup:
            entry = cache.entry(f"check-{os.urandom(8).hex()}")
            lock = entry.hold()
            cleanup.callback(entry.evict)
            cleanup.callback(os.close, lock)
            entry.root.mkdir()
            return _try_container(entry.root, cleanup)
    except TaskError as error:
        return str(error)
    except OSError as error:
        return f"the image cache cannot be written: {error}; free some of its disk"


def _try_container(root: Path, cleanup: ExitStack) -> str | None:
    mounts = [Mount(each, each, True) for each in _PROGRAM_FOLDERS if os.path.isdir(each)]
    try:
        container = build_container(root, mounts, nvidia=False, cleanup=cleanup)
    except TaskError as error:
        return f"{error}; {_NO_NAMESPACES}"
    try:
        # Without the kernel's overlay, Apptainer uses FUSE, whose helper has ended by now.
        container.call(_write_in_root)
    except TaskError as error:
        return f"{error}; {_NO_OVERLAY}"
    return None


def _write_in_root() -> tuple[str, ...]:
    os.mkdir("/written")
    return ()
