"""Copy a rank's output to disk, using bounded space however much the rank prints."""

import math
import os
import select
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from gangline.executor.backlog import Backlog
from gangline.executor.output_file import OutputFile
from gangline.protocol import sandbox_paths
from gangline.units import format_bytes

_TAIL_BYTES, _TAIL_LINES = 2048, 10
_RETRY_S = 0.5


class Output:
    """The reading end of one rank's standard output and error."""

    def __init__(self, folder: Path, rank: int, users_file: OutputFile | None) -> None:
        self._folder, self._rank, self._users_file = folder, rank, users_file
        self._offset = 0
        self._backlog = Backlog(self._append)
        self._backlogs = [self._backlog, *([users_file.backlog] if users_file else [])]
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

    def losses(self) -> Iterator[str]:
        """Notes on the output that is not on disk after `drain`, so has no mark there either."""
        rank = f"rank {self._rank}"
        if self._thread.is_alive():
            yield f"{sandbox_paths.MISSING_OUTPUT}{rank} ended before all of it could be written"
            return
        if size := self._backlog.unwritten_bytes:
            loss = f"{rank} could not write its last {format_bytes(size)}: {self._backlog.cause}"
            yield sandbox_paths.MISSING_OUTPUT + loss
        if self._users_file and (size := self._users_file.backlog.unwritten_bytes):
            cause = self._users_file.backlog.cause
            yield f"{rank} could not write its last {format_bytes(size)} to --output: {cause}"

    def _copy(self) -> None:
        while block := self._next_block():
            self.printed_at = time.monotonic()
            self._tail = (self._tail + block)[-_TAIL_BYTES:]
            self._backlog.write(block)
            if self._users_file:
                self._users_file.write(block)
        os.close(self._source)
        if self._users_file:
            self._users_file.flush()
        self._retry_writes()

    def _next_block(self) -> bytes:
        """While waiting for it, flush the `--output` file when due, and retry failed writes."""
        source = select.poll()
        source.register(self._source, select.POLLIN)
        while True:
            wait_s = _RETRY_S if any(each.unwritten_bytes for each in self._backlogs) else math.inf
            if self._users_file and (flush_at := self._users_file.flush_at):
                wait_s = min(wait_s, flush_at - time.monotonic())
                if wait_s <= 0:
                    self._users_file.flush()
                    continue
            if wait_s == math.inf or source.poll(wait_s * 1000):
                return os.read(self._source, 1 << 16)
            self._retry_writes()

    def _retry_writes(self) -> None:
        for backlog in self._backlogs:
            backlog.write()

    def _append(self, data: bytes) -> int:
        segment, used = divmod(self._offset, sandbox_paths.SEGMENT_BYTES)
        if segment > sandbox_paths.TAIL_SEGMENTS:
            self._path(segment - sandbox_paths.TAIL_SEGMENTS).unlink(missing_ok=True)
        with self._path(segment).open("ab", buffering=0) as file:
            written = file.write(data[: sandbox_paths.SEGMENT_BYTES - used])
        self._offset += written
        return written

    def _path(self, segment: int) -> Path:
        return self._folder / sandbox_paths.segment_name(self._rank, segment)
