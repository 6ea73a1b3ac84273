"""Copy the store, as it is at one moment, while a server may be writing to it."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path

from gangline.errors import InvalidRequestError, NotFoundError, UnavailableError
from gangline.framework.store.room import Room
from gangline.units import format_bytes

_SQLITE_HEADER = b"SQLite format 3\0"
_JOURNALS = ("-wal", "-shm", "-journal")


def back_up(store: Path, target: Path) -> None:
    """Write a copy of the store to `target`, in place of any earlier backup there."""
    try:
        if not store.exists():
            raise NotFoundError(
                f"there is no store at {store}; run this on the server's machine, as its user and "
                "with its GANGLINE_HOME"
            )
        target = Path(os.path.realpath(target))
        _check_target(store.resolve(), target)
        uri = f"{store.absolute().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            if target.parent.stat().st_dev == store.stat().st_dev:
                _check_room(db, target.parent)
            write_copy(db, target)
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnavailableError(f"cannot back up {store} to {target}: {cause}") from error


def write_copy(db: sqlite3.Connection, target: Path) -> None:
    # SQLite's backup API starts over after each commit of another process, so may never finish.
    create_atomically(
        target, lambda new: db.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(new),))
    )


def create_atomically(path: Path, fill: Callable[[Path], object]) -> None:
    """Have `fill` write an empty temporary file, then sync it and rename it to `path`."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{path.name}.new.") as folder:
        scratch = Path(folder, path.name).absolute()
        # A store holds users' variables. SQLite gives its journal files the same mode.
        scratch.touch(0o600)
        fill(scratch)
        _sync(scratch)
        scratch.replace(path)
    _sync(path.parent)


def _check_target(store: Path, target: Path) -> None:
    if str(target) in [f"{store}{suffix}" for suffix in ("", *_JOURNALS)]:
        raise InvalidRequestError(f"{target} is part of the store itself; name another file")
    if target.exists() and not (target.is_file() and _is_database_or_empty(target)):
        raise InvalidRequestError(f"{target} exists and is not a backup; name another file")
    if any(Path(f"{target}{suffix}").exists() for suffix in _JOURNALS):
        raise InvalidRequestError(
            f"{target} has a -wal, -shm or -journal file, so may be in use; name another file"
        )


def _is_database_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) in (_SQLITE_HEADER, b"")


def _check_room(db: sqlite3.Connection, folder: Path) -> None:
    (size,) = db.execute(
        """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    ).fetchone()
    free, reserve = shutil.disk_usage(folder).free, Room(folder).reserve_bytes
    if free - size < reserve:
        raise UnavailableError(
            f"the backup takes {format_bytes(size)}, but the store's disk has {format_bytes(free)} "
            f"free and keeps {format_bytes(reserve)} for the store; write it to another disk"
        )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
