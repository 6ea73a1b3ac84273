"""Copy a rank's output to disk, using bounded space however much the rank prints."""

import contextlib
import os
import select
import threading
import time
from pathlib import Path

from gangline.executor.output_file import OutputFile
from gangline.protocol import sandbox_paths

_TAIL_BYTES, _TAIL_LINES = 2048, 10


class Output:
    """The reading end of one rank's standard output and error."""

    def __init__(self, folder: Path, rank: int, users_file: OutputFile | None) -> None:
        self._folder, self._rank, self._users_file = folder, rank, users_file
        self._offset = 0
        self._tail = b""
        self.printed_at = time.monotonic()
        """When the rank last printed, or started if it has printed nothing."""
        self._source, self.sink = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def drain(self, timeout_s: float) -> None:
        """Wait until every process that holds `sink` has closed it and all is on disk."""
        self._thread.join(timeout_s)

    def last_lines(self) -> tuple[str, ...]:
        return tuple(self._tail.decode(errors="replace").splitlines()[-_TAIL_LINES:])

    def _copy(self) -> None:
        while True:
            self._await_output()
            segment, used = divmod(self._offset, sandbox_paths.SEGMENT_BYTES)
            block = os.read(self._source, min(1 << 16, sandbox_paths.SEGMENT_BYTES - used))
            if not block:
                os.close(self._source)
                if self._users_file:
                    self._users_file.flush()
                return
            self.printed_at = time.monotonic()
            self._tail = (self._tail + block)[-_TAIL_BYTES:]
            # A full disk loses output but must not stop the rank.
            with contextlib.suppress(OSError):
                self._append(segment, block)
            if self._users_file:
                self._users_file.write(block)

    def _await_output(self) -> None:
        """Flush the `--output` file if its flush time arrives before more output does."""
        if self._users_file and (flush_at := self._users_file.flush_at):
            source = select.poll()
            source.register(self._source, select.POLLIN)
            wait_s = flush_at - time.monotonic()
            if wait_s <= 0 or not source.poll(wait_s * 1000):
                self._users_file.flush()

    def _append(self, segment: int, block: bytes) -> None:
        if segment > sandbox_paths.TAIL_SEGMENTS:
            self._path(segment - sandbox_paths.TAIL_SEGMENTS).unlink(missing_ok=True)
        with self._path(segment).open("ab", buffering=0) as file:
            self._offset += file.write(block)

    def _path(self, segment: int) -> Path:
        return self._folder / sandbox_paths.segment_name(self._rank, segment)
