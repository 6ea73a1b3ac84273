"""The store's background work, and what it finds out about the store's health."""

import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from gangline.errors import UnavailableError
from gangline.framework.store import name_index
from gangline.framework.store.connections import Connections, as_unavailable
from gangline.framework.store.room import Room
from gangline.units import format_bytes, format_seconds

log = logging.getLogger(__name__)

# SQLite starts the WAL afresh at 4 MiB, but only at a moment when nobody is reading it.
_MAX_WAL_BYTES = 16 << 20
_INDEXING_S = 0.25  # of each run
_PROBE = "INSERT OR REPLACE INTO settings VALUES ('probed_at', ?)"


@dataclass(frozen=True, kw_only=True)
class Sizes:
    database_bytes: int
    wal_bytes: int
    free_bytes: int
    """On the store's disk."""
    reserve_bytes: int
    """What output and uploads must leave free."""
    ballast_bytes: int


class Upkeep:
    def __init__(self, path: Path, db: Connections, room: Room) -> None:
        self._path, self._db, self._room = path, db, room
        self.wal_has_secrets = threading.Event()
        """Set when a secret has been erased, since the WAL still has the earlier pages."""
        self.wal_has_secrets.set()  # The last server may have been killed before it emptied it.
        self.sizes = self._measure()
        self._logged: str | None = None

    def run(self) -> None:
        try:
            self._room.regain_ballast()
            with as_unavailable(self._path):
                self.sizes = self._measure()
            self._empty_wal()
            if self._db.write_error:  # Nothing else may come to show that writes work again.
                self._db.write(lambda db: db.execute(_PROBE, (time.time(),)))
            until = time.monotonic() + _INDEXING_S
            # On a full disk the index can wait. It would use up the ballast.
            while self._room.takes_submits and self.index_names() and time.monotonic() < until:
                pass
        except UnavailableError as error:
            if str(error) != self._logged:
                log.warning("%s", error)
            self._logged = str(error)
        else:
            self._logged = None

    def index_names(self) -> bool:
        with self._db.reading() as db:
            batch = name_index.next_batch(db)
        if batch:
            self._db.write(lambda db: name_index.catch_up(db, batch))
        return bool(batch)

    def trouble(self) -> str | None:
        if stalled_s := self._db.stalled_s:
            return f"a write to the store has taken {format_seconds(stalled_s)} so far"
        if error := self._db.write_error:
            return f"the store cannot be written: {error}"
        if self._room.low:
            return (
                f"the store's disk is nearly full: it has {format_bytes(self._room.free_bytes)} "
                f"free, and output and uploads must leave {format_bytes(self._room.reserve_bytes)}"
            )
        return None

    def _empty_wal(self) -> None:
        most_bytes = min(_MAX_WAL_BYTES, self._room.reserve_bytes // 4)
        if self.wal_has_secrets.is_set() or self.sizes.wal_bytes > most_bytes:
            self.wal_has_secrets.clear()  # First, so that an erasure meanwhile is not missed.
            emptied = False
            try:
                emptied = self._db.empty_wal()
            finally:
                if not emptied:
                    self.wal_has_secrets.set()

    def _measure(self) -> Sizes:
        wal = self._path.with_name(f"{self._path.name}-wal")
        return Sizes(
            database_bytes=self._path.stat().st_size,
            wal_bytes=wal.stat().st_size if wal.exists() else 0,
            free_bytes=self._room.free_bytes,
            reserve_bytes=self._room.reserve_bytes,
            ballast_bytes=self._room.ballast_bytes,
        )
