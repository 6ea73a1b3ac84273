"""`--mount SRC[:DST][:ro]`. `gangline submit` loads this, so it imports little."""

import os
from typing import NamedTuple

_MODES = ("ro", "rw")


class Mount(NamedTuple):
    source: str
    """A path on the host."""
    target: str
    """Where it appears in the container."""
    read_only: bool = False


def parse_mount(text: str) -> Mount:
    """Raises ValueError."""
    paths = text.split(":")
    mode = paths.pop() if len(paths) > 1 and paths[-1] in _MODES else None
    if len(paths) > 2 or not all(path.startswith("/") for path in paths):
        raise ValueError(f"{text!r} is not like SRC[:DST][:ro], with absolute paths")
    source, target = (os.path.normpath("/" + path.lstrip("/")) for path in (paths[0], paths[-1]))
    if target == "/":
        raise ValueError(f"{text!r} would hide the whole image; give a DST, like /:/host")
    return Mount(source, target, mode == "ro")


def absolute_mount(text: str) -> str:
    """Make SRC absolute."""
    source, colon, rest = text.partition(":")
    return f"{os.path.abspath(os.path.expanduser(source))}{colon}{rest}" if source else text
