"""Keep room for the store on a filling disk.

As the disk fills, output and uploads are refused first, and submits much later. Other programs may
fill it all the same, so the store also holds some room as ballast, which it gives up piece by piece
to save results and cancels.
"""

import logging
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import IO

from gangline.errors import UnavailableError
from gangline.units import format_bytes

log = logging.getLogger(__name__)

_MAX_RESERVE_BYTES = 1 << 30
_MAX_BALLAST_BYTES = 64 << 20


class Room:
    """Thread-safe."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        disk = shutil.disk_usage(folder)
        self.reserve_bytes = min(_MAX_RESERVE_BYTES, disk.total // 8)
        """Output and uploads must leave this much free."""
        self._submit_reserve_bytes = self.reserve_bytes // 4
        self.free_bytes = disk.free
        """As last measured."""
        self.ballast_bytes = 0
        self._full_ballast_bytes = min(_MAX_BALLAST_BYTES, disk.total // 16)
        self._ballast: IO[bytes] | None = None
        self._ballast_lock = threading.Lock()

    @property
    def low(self) -> bool:
        """Whether output and uploads are refused, or soon will be. Free of I/O."""
        return self.free_bytes < self.reserve_bytes * 1.5

    @property
    def takes_submits(self) -> bool:
        """Free of I/O."""
        return self.free_bytes >= self._submit_reserve_bytes

    def check(self, extra_bytes: int) -> None:
        """Raise UnavailableError unless that much more output or upload leaves the reserve free."""
        self._check(extra_bytes, self.reserve_bytes)

    def check_submit(self, extra_bytes: int) -> None:
        """Like `check`, but new jobs may use most of the reserve."""
        self._check(extra_bytes, self._submit_reserve_bytes)

    def release_ballast(self, most_bytes: int) -> bool:
        """Return False if none was left."""
        with self._ballast_lock:
            if not (self._ballast and self.ballast_bytes):
                return False
            if self.ballast_bytes == self._full_ballast_bytes:
                log.warning("the disk of %s is full; the store uses its ballast", self._folder)
            self.ballast_bytes = max(0, self.ballast_bytes - most_bytes)
            self._ballast.truncate(self.ballast_bytes)
            return True

    def regain_ballast(self) -> None:
        with self._ballast_lock:
            spare = self._measure() - self._submit_reserve_bytes
            size = min(self._full_ballast_bytes, self.ballast_bytes + spare)
            if size <= self.ballast_bytes:
                return
            try:
                # The file has no name, so it goes with the server and is in nobody's backup.
                self._ballast = self._ballast or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                os.posix_fallocate(self._ballast.fileno(), 0, size)
            except OSError as error:
                log.debug("cannot set room aside in %s: %s", self._folder, error)
            else:
                self.ballast_bytes = size

    def close(self) -> None:
        with self._ballast_lock:
            if self._ballast:
                self._ballast.close()
            self._ballast, self.ballast_bytes = None, 0

    def _check(self, extra_bytes: int, reserve_bytes: int) -> None:
        free = self._measure()
        if free - extra_bytes < reserve_bytes:
            raise UnavailableError(
                f"the server's disk is full: it has {format_bytes(free)} free, and keeps "
                f"{format_bytes(reserve_bytes)} for saving results; ask an admin to free some room"
            )

    def _measure(self) -> int:
        try:
            self.free_bytes = free = shutil.disk_usage(self._folder).free
        except OSError as error:
            raise UnavailableError(f"cannot measure the server's disk: {error.strerror}") from error
        return free
