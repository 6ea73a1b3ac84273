"""The `main` functions that Apache's `mesos.scheduler` 1.11.0 lacks.

That release is a Python 2 extension with all of libmesos linked in: master, allocator, agent and
containerizer. These modules only construct the library's C++ objects through ctypes, so Apache's
code makes every decision. The memory layouts that they assume are valid only for the exact file
whose digest is pinned in `install`.

Under emulation this package runs in an x86-64 Python with no packages installed, so it uses only
relative imports and the standard library.
"""

import os
import sys

from . import agent, master
from .libmesos import Library


def main() -> None:
    """Run as `python LIBRARY FOLDER/PROGRAM FLAGS…`."""
    _, library, *argv = sys.argv
    programs = {
        "mesos-master": master.run,
        "mesos-agent": agent.run,
        "mesos-containerizer": agent.launch_container,
    }
    programs[os.path.basename(argv[0])](Library(library), argv)
