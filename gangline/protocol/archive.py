"""The upload format: a gzipped tar, checked so that it cannot write outside its target folder."""

import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

MAX_BYTES = 64 << 20  # An upload passes through the Mesos master once for each host of the gang.
MAX_UNPACKED_BYTES = 1 << 30
MAX_ENTRIES = 100_000
LIMITS = "64 MiB packed, 1 GiB unpacked and 100,000 files"


def check(packed: IO[bytes]) -> None:
    """Raise ValueError if the archive is damaged, too large or unsafe to unpack."""
    with _opened(packed) as tar:
        for _ in _entries(tar):
            pass


def unpack(packed: IO[bytes], folder: Path) -> list[Path]:
    """Unpack into an empty folder and return the regular files. Raises ValueError or OSError."""
    files = []
    with _opened(packed) as tar:
        for entry in _entries(tar):
            path = folder / entry.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.isdir():
                path.mkdir(exist_ok=True)
            elif entry.issym():
                path.symlink_to(entry.linkname)
            elif source := tar.extractfile(entry):
                with path.open("xb") as file:
                    shutil.copyfileobj(source, file)
                path.chmod(0o755 if entry.mode & 0o100 else 0o644)
                os.utime(path, (entry.mtime, entry.mtime))
                files.append(path)
    return files


@contextmanager
def _opened(packed: IO[bytes]) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(fileobj=packed, mode="r|gz") as tar:
            yield tar
    except (tarfile.TarError, zlib.error, EOFError, OverflowError) as error:
        raise ValueError(f"it is not a whole gzipped tar ({error})") from error


def _entries(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the archive's entries, raising ValueError at the first one that is not allowed.

    A symbolic link may point anywhere, for example to a data set. That is safe because no later
    entry may be written through the link.
    """
    files_and_links: set[PurePosixPath] = set()
    size = 0
    for count, entry in enumerate(tar, 1):
        path, size = PurePosixPath(entry.name), size + max(0, entry.size)
        if count > MAX_ENTRIES or size > MAX_UNPACKED_BYTES:
            raise ValueError(f"it is over the limit of {LIMITS}")
        if (
            path.is_absolute()
            or ".." in path.parts
            or files_and_links.intersection((path, *path.parents))
        ):
            raise ValueError(f"{entry.name!r} lies outside the folder, or under a link or a file")
        if entry.isreg() or entry.issym():
            files_and_links.add(path)
        elif not entry.isdir():
            raise ValueError(f"{entry.name!r} is not a file, a folder or a symbolic link")
        yield entry
