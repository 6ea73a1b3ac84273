"""Pack a folder for `--upload`, leaving out the files that git would ignore."""

import gzip
import io
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from gangline.client import gitignore
from gangline.errors import InvalidRequestError
from gangline.protocol import archive
from gangline.units import format_bytes, listed


def pack(folder: Path) -> bytes:
    """Return a gzipped tar. Symbolic links stay links; devices, pipes and sockets are left out."""
    try:
        folder = folder.resolve()
        paths = list(_walk(folder, gitignore.rules_around(folder)))
        sizes = {path: path.lstat().st_size for path in paths}
        if not paths:
            raise InvalidRequestError(f"upload: {folder} is empty, or all of it is ignored")
        if len(paths) > archive.MAX_ENTRIES or sum(sizes.values()) > archive.MAX_UNPACKED_BYTES:
            raise _too_large(folder, sizes)
        packed = io.BytesIO()
        with (
            # With no time in the gzip header, an unchanged folder is the same upload, stored once.
            gzip.GzipFile(fileobj=packed, mode="w", compresslevel=6, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w", dereference=False) as tar,
        ):
            for path in paths:
                # Forget the inodes seen so far, so that hard links are stored as ordinary files.
                tar.inodes.clear()  # type: ignore[attr-defined]
                tar.add(path, path.relative_to(folder).as_posix(), recursive=False)
                if packed.tell() > archive.MAX_BYTES:
                    break
    except OSError as error:
        problem = f"cannot read {error.filename or folder}: {error.strerror or error}"
        raise InvalidRequestError(f"upload: {problem}") from None
    except ValueError as error:
        raise InvalidRequestError(f"upload: cannot read {folder}: {error}") from None
    if packed.tell() > archive.MAX_BYTES:
        raise _too_large(folder, sizes)
    return packed.getvalue()


def _walk(folder: Path, rules: list[gitignore.Rule], depth: int = 1) -> Iterator[Path]:
    rules = [*rules, *gitignore.rules_in(folder)]
    for path in sorted(folder.iterdir()):
        mode = path.lstat().st_mode
        if path.name == ".git" or gitignore.is_ignored(path, stat.S_ISDIR(mode), rules):
            continue
        if depth > archive.MAX_DEPTH:
            raise ValueError(f"{path} is deeper than the limit of {archive.MAX_DEPTH} folders")
        if stat.S_ISDIR(mode):
            yield path
            yield from _walk(path, rules, depth + 1)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path


def _too_large(folder: Path, sizes: dict[Path, int]) -> InvalidRequestError:
    totals: dict[str, int] = {}
    for path, size in sizes.items():
        name = path.relative_to(folder).parts[0]
        totals[name] = totals.get(name, 0) + size
    largest = sorted(totals, key=lambda name: -totals[name])[:3]
    culprits = listed([f"{name} ({format_bytes(totals[name])})" for name in largest])
    return InvalidRequestError(
        f"upload: {folder} is over the limit of {archive.LIMITS}; its largest parts are "
        f"{culprits}; add what the job does not need to .gitignore"
    )
