"""Show ranks' output, each line under its rank."""

import sys
from collections.abc import Iterable

from gangline.cli.notices import say
from gangline.units import format_bytes
from gangline.views import LogChunk

_LONGEST_LINE = 1 << 16


def print_output(chunks: Iterable[LogChunk | None]) -> None:
    printer = _Printer()
    try:
        for chunk in chunks:
            if chunk:
                printer.take(chunk)
    finally:
        printer.finish_lines()


class _Printer:
    def __init__(self) -> None:
        self._attempt = 0
        self._offsets: dict[int, int] = {}
        self._partial: dict[int, bytes] = {}
        self._problems: set[str] = set()

    def take(self, chunk: LogChunk) -> None:
        if chunk.problem and chunk.problem not in self._problems:
            self._problems.add(chunk.problem)
            say(chunk.problem)
        if not chunk.data:
            return
        if chunk.attempt != self._attempt:
            self.finish_lines()
            if self._attempt or chunk.attempt > 1:
                say(f"attempt {chunk.attempt}")
            self._attempt, self._offsets = chunk.attempt, {}
        if cut := chunk.offset - self._offsets.get(chunk.rank, 0):
            self.finish_lines()
            _write(chunk.rank, [f"[gangline: {format_bytes(cut)} of output cut here]\n".encode()])
        self._offsets[chunk.rank] = chunk.offset + len(chunk.data)
        text = self._partial.pop(chunk.rank, b"") + chunk.data
        # A progress bar ends its lines with \r, but a last \r may be half of \r\n.
        whole = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        lines = text[:whole].splitlines(keepends=True)
        if len(text) - whole > _LONGEST_LINE:
            lines.append(text[whole:] + b"\n")
        elif text[whole:]:
            self._partial[chunk.rank] = text[whole:]
        _write(chunk.rank, lines)

    def finish_lines(self) -> None:
        for rank, text in sorted(self._partial.items()):
            _write(rank, [text + b"\n"])
        self._partial.clear()


def _write(rank: int, lines: list[bytes]) -> None:
    prefix = b"[%d] " % rank
    sys.stdout.buffer.write(b"".join(prefix + line for line in lines))
    sys.stdout.buffer.flush()
