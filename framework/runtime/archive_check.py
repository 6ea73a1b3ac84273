"""Check an archive in a process of its own.

A large one takes seconds of Python, which on a thread would take turns with the scheduler.
"""

import os
import subprocess
import sys
from pathlib import Path

from gangline.errors import InvalidRequestError, UnavailableError
from gangline.protocol import archive

_REFUSED = 3


def check_archive(path: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode == _REFUSED:
        raise InvalidRequestError(f"the upload is refused: {done.stdout.decode()}")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"its process ended with code {done.returncode}"
        raise UnavailableError(f"cannot check the upload: {cause}")


if __name__ == "__main__":
    os.nice(5)
    with open(sys.argv[1], "rb") as packed:
        try:
            archive.check(packed)
        except ValueError as error:
            sys.stdout.buffer.write(str(error).encode(errors="replace"))
            sys.exit(_REFUSED)
