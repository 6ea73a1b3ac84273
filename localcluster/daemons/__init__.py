"""The `main` functions that Apache's `mesos.scheduler` 1.11.0 lacks.

That release is a Python 2 extension with all of libmesos linked in: master, allocator, agent and
containerizer. These modules construct its objects through ctypes, so Apache's code makes every
decision. The object layouts belong to the one file whose digest `install` pins.

Under emulation this package runs in a bare x86-64 Python, so it uses relative imports and the
standard library only.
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
