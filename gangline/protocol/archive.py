"""The upload format: a gzipped tar, checked so that it cannot write outside its target folder."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gangline.protocol.tar_stream import TarStream

MAX_BYTES = 64 << 20  # An upload passes through the Mesos master once for each host of the gang.
MAX_UNPACKED_BYTES = 1 << 30
MAX_ENTRIES = 100_000
MAX_DEPTH = 100
LIMITS = "64 MiB packed, 1 GiB unpacked and 100,000 files"
_MAX_PATH_BYTES, _MAX_NAME_BYTES = 4095, 255  # Linux's limits

_Folder = dict[bytes, "_Folder | None"]
"""What a folder holds, by name. None is a file or a link."""


def check(packed: IO[bytes]) -> None:
    """Raise ValueError if the archive is damaged, too large or unsafe to unpack."""
    for _ in _allowed_entries(TarStream(packed)):
        pass


def unpack(packed: IO[bytes], folder: Path) -> list[Path]:
    """Unpack into an empty folder and return the regular files. Raises ValueError or OSError."""
    files, tar = [], TarStream(packed)
    for entry in _allowed_entries(tar):
        path = folder / entry.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.isdir():
            path.mkdir(exist_ok=True)
        elif entry.issym():
            path.symlink_to(entry.linkname)
        else:
            with path.open("xb") as file:
                file.writelines(tar.content())
            path.chmod(0o755 if entry.mode & 0o100 else 0o644)
            os.utime(path, (entry.mtime, entry.mtime))
            files.append(path)
    return files


def _allowed_entries(tar: TarStream) -> Iterator[tarfile.TarInfo]:
    """Yield the archive's entries, raising ValueError at the first one that is not allowed.

    A symbolic link may point anywhere, for example to a data set. That is safe because no later
    entry may be written through the link.
    """
    top: _Folder = {}
    created = size = 0
    for count, entry in enumerate(tar.entries(), 1):
        try:
            _check_kind(entry)
            created += _add(top, _names(entry.name), entry.isdir())
        except ValueError as error:
            raise ValueError(f"{entry.name[:200]!r} {error}") from None
        size += entry.size
        if max(count, created) > MAX_ENTRIES or size > MAX_UNPACKED_BYTES:
            raise ValueError(f"it is over the limit of {LIMITS}")
        yield entry


def _check_kind(entry: tarfile.TarInfo) -> None:
    if entry.issym():
        if not 0 < len(os.fsencode(entry.linkname)) <= _MAX_PATH_BYTES or "\0" in entry.linkname:
            raise ValueError("is refused: a link's target must be 1 to 4,095 bytes, with no NUL")
    elif not (entry.isreg() or entry.isdir()):
        raise ValueError("is not a file, a folder or a symbolic link")


def _names(path: str) -> list[bytes]:
    raw = os.fsencode(path)
    names = [name for name in raw.split(b"/") if name not in (b"", b".")]
    if len(raw) > _MAX_PATH_BYTES or max(map(len, names), default=0) > _MAX_NAME_BYTES:
        raise ValueError("is refused: its path is longer than 4,095 bytes, or a name than 255")
    if len(names) > MAX_DEPTH:
        raise ValueError(f"is deeper than the limit of {MAX_DEPTH} folders")
    if b"\0" in raw:
        raise ValueError("has a NUL character")
    if raw.startswith(b"/") or b".." in names:
        raise ValueError("lies outside the folder")
    return names


def _add(folder: _Folder, names: list[bytes], is_folder: bool) -> int:
    """Record a path. Return how many files and folders unpacking it would create."""
    created = 0
    for name in names if is_folder else names[:-1]:
        created += name not in folder
        if (inner := folder.setdefault(name, {})) is None:
            raise ValueError("lies outside the folder, or under a link or a file")
        folder = inner
    if is_folder:
        return created
    if not names or names[-1] in folder:
        raise ValueError("is there twice, so could be written outside the folder")
    folder[names[-1]] = None
    return created + 1
