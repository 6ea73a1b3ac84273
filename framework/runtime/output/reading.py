"""Read copies as the chunks that clients are sent."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gangline.framework.runtime.output.copies import Copies, Copy
from gangline.framework.runtime.output.task_output import TaskOutput
from gangline.protocol.api_types import LogChunk
from gangline.protocol.sandbox_paths import SEGMENT_BYTES, Segment

BLOCK_BYTES = 64 << 10


class Cursor:
    """How far one client has read. Between two chunks it holds no file open."""

    def __init__(self, copies: Copies, rank: int | None) -> None:
        self._copies, self._rank = copies, rank
        self._offsets: dict[tuple[int, int], int] = {}
        """By attempt and rank."""
        self._told: set[str] = set()

    def chunks(self, copies: Iterable[tuple[TaskOutput, Copy]]) -> Iterator[LogChunk]:
        """What the client has not had of these copies, each followed by the causes of its gaps."""
        for output, copy in copies:
            problems = [copy.problem, *(f"attempt {output.attempt}'s {x}" for x in output.losses)]
            for segment in self._segments(copy):
                try:
                    yield from self._read(output, segment, copy.sizes[segment])
                except OSError as error:
                    # A copy that still grows has only been trimmed, which the offsets will show.
                    if copy.complete or not isinstance(error, FileNotFoundError):
                        cause = f"cannot be read on the server: {error.strerror}"
                        problems.append(output.problem(cause))
            for problem in problems:
                if problem and problem not in self._told:
                    self._told.add(problem)
                    yield LogChunk(attempt=output.attempt, problem=problem)

    def skip_to_tail(
        self, copies: Sequence[tuple[TaskOutput, Copy]], lines: int
    ) -> Iterator[LogChunk]:
        """Move to each rank's last lines, which may begin in an earlier attempt."""
        lines_left: dict[int, int] = {}
        for output, copy in reversed(copies):
            by_rank: dict[int, list[tuple[Path, range]]] = {}
            for rank, number in self._segments(copy):
                span = range(
                    number * SEGMENT_BYTES, number * SEGMENT_BYTES + copy.sizes[rank, number]
                )
                by_rank.setdefault(rank, []).append(
                    (self._copies.path(output, (rank, number)), span)
                )
            for rank, files in by_rank.items():
                offset, lines_left[rank] = _tail_start(files, lines_left.get(rank, lines))
                self._offsets[output.attempt, rank] = offset
                yield LogChunk(attempt=output.attempt, rank=rank, offset=offset, skipped=True)

    def _segments(self, copy: Copy) -> list[Segment]:
        return [segment for segment in copy.sizes if self._rank in (None, segment[0])]

    def _read(self, output: TaskOutput, segment: Segment, size: int) -> Iterator[LogChunk]:
        rank, start = segment[0], segment[1] * SEGMENT_BYTES
        offset = max(start, self._offsets.get((output.attempt, rank), 0))
        while (length := min(start + size - offset, BLOCK_BYTES)) > 0:
            if not (data := _pread(self._copies.path(output, segment), offset - start, length)):
                return
            self._offsets[output.attempt, rank] = offset + len(data)
            yield LogChunk(
                attempt=output.attempt,
                rank=rank,
                offset=offset,
                data=data,
                ranks=output.ranks_in_gang,
            )
            offset += len(data)


def _tail_start(files: Sequence[tuple[Path, range]], lines: int) -> tuple[int, int]:
    """Return the offset at which a rank's last `lines` lines begin, and how many are missing."""
    if not lines:
        return files[-1][1].stop, 0
    is_last = True
    for offset, data in _blocks_backwards(files):
        if is_last:  # A newline at the very end of the output does not start another line.
            data, is_last = data[:-1], False
        if (found := data.count(b"\n")) >= lines:
            return offset + len(data.rsplit(b"\n", lines)[0]) + 1, 0
        lines -= found
    return 0, lines if is_last else lines - 1


def _blocks_backwards(files: Sequence[tuple[Path, range]]) -> Iterator[tuple[int, bytes]]:
    for path, span in reversed(files):
        with contextlib.suppress(OSError):  # `chunks` meets the same error, and tells of it.
            for offset in reversed(span[::BLOCK_BYTES]):
                yield (
                    offset,
                    _pread(path, offset - span.start, min(BLOCK_BYTES, span.stop - offset)),
                )


def _pread(path: Path, offset: int, length: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)
