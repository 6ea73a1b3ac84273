"""One connection that writes, and as many that read as there are reads under way.

In WAL mode a reader sees the last commit and waits for nobody.
"""

import contextlib
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from gangline.errors import UnavailableError
from gangline.framework.store.migrations import open_database
from gangline.framework.store.room import Room

_T = TypeVar("_T")

_IDLE_READERS = 8
_STALLED_S = 5
_FIRST_PIECE_BYTES = 32 << 10
_WRITER_SETTINGS = """
    -- Overwrite what is deleted, and copy none of it to temporary files: it may be a secret.
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
"""
_WAIT_FOR_READERS_MS = 100
_WAIT_FOR_OTHER_WRITERS_MS = 5000
# SQLite reports a disk quota, or a limit on a file's size, as an I/O error.
_OUT_OF_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


class Connections:
    """Thread-safe. Raises UnavailableError if the database cannot be used."""

    def __init__(self, path: Path, room: Room) -> None:
        self._path, self._room = path, room
        self._writer = open_database(path)
        self._writer.executescript(_WRITER_SETTINGS)
        self._write_lock = threading.Lock()
        self._writing_since: float | None = None
        self.write_error: str | None = None
        """Why the latest write failed, if it did. It names no path."""
        self._idle_readers = queue.LifoQueue[sqlite3.Connection](_IDLE_READERS)
        self._closed = False

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(queue.Empty):  # which ends the loop
            while True:
                self._idle_readers.get_nowait().close()
        # The last connection to close moves the WAL into the database and deletes it.
        with self._write_lock:
            self._writer.close()

    @property
    def stalled_s(self) -> float:
        """How long the write under way has taken, if that is too long. Otherwise 0."""
        since = self._writing_since
        taken_s = 0 if since is None else time.monotonic() - since
        return taken_s if taken_s > _STALLED_S else 0

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Read each result to its end inside the block, or the WAL could never be emptied."""
        with as_unavailable(self._path):
            if self._closed:
                raise ValueError("it is closed")
            try:
                db = self._idle_readers.get_nowait()
            except queue.Empty:
                db = self._open_reader()
            try:
                yield db
            finally:
                self._put_back(db)

    def write(self, change: Callable[[sqlite3.Connection], _T]) -> _T:
        """Run `change` in one transaction. If the disk is full, it is run again with more room."""

        def commit() -> _T:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return change(self._writer)

        return self._as_writer(commit)

    def empty_wal(self) -> bool:
        """Move the WAL into the database. False if a long read is in the way."""

        def checkpoint() -> bool:
            self._writer.execute(f"PRAGMA busy_timeout = {_WAIT_FOR_READERS_MS}")
            try:
                return not self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                self._writer.execute(f"PRAGMA busy_timeout = {_WAIT_FOR_OTHER_WRITERS_MS}")

        return self._as_writer(checkpoint)

    def _as_writer(self, step: Callable[[], _T]) -> _T:
        with self._write_lock, as_unavailable(self._path):
            self._writing_since, changes = time.monotonic(), self._writer.total_changes
            try:
                result = self._making_room(step)
            except sqlite3.Error as error:
                self.write_error = str(error)
                raise
            finally:
                self._writing_since = None
            if self._writer.total_changes != changes:  # Writing nothing proves nothing.
                self.write_error = None
            return result

    def _making_room(self, step: Callable[[], _T]) -> _T:
        """Release little ballast at first, since whatever fills the disk takes the rest."""
        piece_bytes = _FIRST_PIECE_BYTES
        while True:
            try:
                return step()
            except sqlite3.OperationalError as error:
                full = error.sqlite_errorcode in _OUT_OF_ROOM
                if not (full and self._room.release_ballast(piece_bytes)):
                    raise
            piece_bytes *= 2

    def _open_reader(self) -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, check_same_thread=False)

    def _put_back(self, reader: sqlite3.Connection) -> None:
        try:
            self._idle_readers.put_nowait(reader)
        except queue.Full:
            reader.close()


@contextlib.contextmanager
def as_unavailable(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, ValueError) as error:
        raise UnavailableError(f"cannot use the store {path}: {error}") from error
