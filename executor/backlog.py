"""Hold output while a disk refuses it. A full disk must not stop the rank."""

from collections.abc import Callable

from gangline.units import format_bytes

_MOST_HELD_BYTES = 1 << 20


class Backlog:
    """Holds the newest 1 MiB of what could not be written, and marks the place of the rest."""

    def __init__(self, write: Callable[[bytes], int]) -> None:
        """`write` returns how many bytes it wrote, or raises OSError."""
        self._write = write
        self._held = b""
        self._dropped_bytes = 0
        self.cause = ""
        """The error of the last write that failed."""

    @property
    def unwritten_bytes(self) -> int:
        return self._dropped_bytes + len(self._held)

    def write(self, data: bytes = b"") -> None:
        """Write whatever is held, and then `data`."""
        self._held += data
        try:
            if self._dropped_bytes:
                self._write_mark()
            while self._held:
                self._held = self._held[self._write(self._held) :]
        except OSError as error:
            self.cause = error.strerror or str(error)
            self._dropped_bytes += max(0, len(self._held) - _MOST_HELD_BYTES)
            self._held = self._held[-_MOST_HELD_BYTES:]

    def _write_mark(self) -> None:
        size = format_bytes(self._dropped_bytes)
        mark = f"\n[gangline: {size} of output lost here: {self.cause}]\n".encode()
        while mark:
            mark = mark[self._write(mark) :]
        self._dropped_bytes = 0
