"""Pack a folder for `--upload`, leaving out what git would."""

import io
import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from gangline import archive
from gangline.errors import InvalidRequestError
from gangline.units import format_bytes, listed
from gangline.yamlfile import decode_text

_Rules = list[tuple[Path, GitIgnoreSpec]]
"""Each with the folder that its patterns start from, the outermost first."""


def pack(folder: Path) -> bytes:
    """A gzipped tar. Links stay links, and devices, pipes and sockets are left out."""
    folder = folder.resolve()
    try:
        paths = list(_walk(folder, _outer_rules(folder)))
        sizes = {path: path.lstat().st_size for path in paths}
        if not paths:
            raise InvalidRequestError(f"upload: {folder} is empty, or all of it is ignored")
        if len(paths) > archive.MAX_ENTRIES or sum(sizes.values()) > archive.MAX_UNPACKED_BYTES:
            raise _too_large(folder, sizes)
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6, dereference=False) as tar:
            for path in paths:
                tar.inodes.clear()  # type: ignore[attr-defined]  # so that a hard link is a copy
                tar.add(path, path.relative_to(folder).as_posix(), recursive=False)
                if packed.tell() > archive.MAX_BYTES:
                    break
    except OSError as error:
        problem = f"cannot read {error.filename or folder}: {error.strerror or error}"
        raise InvalidRequestError(f"upload: {problem}") from None
    if packed.tell() > archive.MAX_BYTES:
        raise _too_large(folder, sizes)
    return packed.getvalue()


def _walk(folder: Path, rules: _Rules) -> Iterator[Path]:
    rules = [*rules, *_read_rules(folder, folder / ".gitignore")]
    for path in sorted(folder.iterdir()):
        mode = path.lstat().st_mode
        if path.name == ".git" or _is_ignored(path, stat.S_ISDIR(mode), rules):
            continue
        if stat.S_ISDIR(mode):
            yield path
            yield from _walk(path, rules)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, patterns in reversed(rules):
        name = path.relative_to(base).as_posix() + "/" * is_folder
        if (ignored := patterns.check_file(name).include) is not None:
            return ignored
    return False


def _outer_rules(folder: Path) -> _Rules:
    """Those of the repository around it, if there is one."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    rules = _read_rules(top, top / ".git" / "info" / "exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(top):
            rules += _read_rules(parent, parent / ".gitignore")
    return rules


def _read_rules(base: Path, file: Path) -> _Rules:
    if not os.path.isfile(file):
        return []
    try:
        lines = decode_text(file.read_bytes(), fallback="cp1252").splitlines()
        return [(base, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise InvalidRequestError(f"upload: {file}: {error}") from None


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
