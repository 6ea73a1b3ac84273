"""A small disk to fill. Needs root."""

import contextlib
import os
import shutil
import subprocess


@contextlib.contextmanager
def small_disk(folder, mib):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mib}m", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_disk(folder, leaving=0):
    """Grow a file until the small disk at `folder` has only that much free. Return its path."""
    assert os.path.ismount(folder)
    # The store may take some of the room first, and then the disk is full all the same.
    with contextlib.suppress(OSError), (folder / "filler").open("ab") as file:
        file.write(bytes(max(0, shutil.disk_usage(folder).free - leaving)))
    return folder / "filler"
