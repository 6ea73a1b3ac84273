"""Show ranks' output as it arrives, without ever mixing two ranks in one line."""

import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gangline.cli.render.stderr import say
from gangline.client.output_text import gap_message
from gangline.protocol.api_types import LogChunk

_HOLD_S = 2
_LONGEST_HELD_BYTES = 16 << 20
_LONGEST_REPEATED_BYTES = 1 << 16
# Where a line begins, or a progress bar goes back to redraw itself.
_LINE_START = re.compile(rb"\n(?=[^\r]|\r\n)|\r(?=[^\r\n])")
# A nested progress bar moves the cursor down, draws, and moves it back up. In a gang the lines
# above may belong to other ranks, so we remove the moves and draw the bar on the current line.
_NESTED_BAR = re.compile(rb"(?:\n{1,9}(\r[^\r\n\x1b]*))?(?:\x1b\[\d*A)+")


def _write_to_stdout(text: bytes) -> None:
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def print_output(
    chunks: Iterable[LogChunk | None],
    raw: bool = False,
    write: Callable[[bytes], None] = _write_to_stdout,
) -> None:
    """Print the chunks, with each line prefixed by its rank unless `raw` is set."""
    printer = _Printer(raw, write)
    try:
        for chunk in chunks:
            if chunk:
                printer.take(chunk)
            else:
                printer.show_unfinished_lines()
    finally:
        printer.finish_attempt()


@dataclass
class _Rank:
    held: bytes = b""
    """The unfinished line at the end of the rank's output, which has not been shown yet."""
    held_since: float = 0
    shown: bytes = b""
    """What has been shown of its current line, from the last carriage return on."""

    @property
    def draws_progress(self) -> bool:
        return b"\r" in self.shown or b"\r" in self.held


class _Printer:
    """Prints whole lines and progress bars at once, and all output of a single-rank job.

    In a gang, any other unfinished line is held back briefly, because the rest usually follows. If
    such a line has been shown and another rank then prints, we end the line there. When its rank
    continues, we repeat the line from its start.
    """

    def __init__(self, raw: bool, write: Callable[[bytes], None]) -> None:
        self._raw, self._write = raw, write
        self._attempt = 0
        self._single_rank = False
        self._ranks: defaultdict[int, _Rank] = defaultdict(_Rank)
        self._at_cursor: int | None = None
        """The rank whose unfinished line was the last thing written."""
        self._offsets: dict[tuple[int, int], int] = {}
        """By attempt and rank. An earlier attempt goes on if its lost host returns."""
        self._problems: set[str] = set()

    def take(self, chunk: LogChunk) -> None:
        if chunk.problem and chunk.problem not in self._problems:
            self._problems.add(chunk.problem)
            say(chunk.problem)
        if chunk.skipped:
            self._offsets[chunk.attempt, chunk.rank] = chunk.offset
        if not chunk.data:
            return
        if chunk.attempt != self._attempt:
            self.finish_attempt()
            if self._attempt or chunk.attempt > 1:
                say(f"attempt {chunk.attempt}")
            self._attempt, self._single_rank = chunk.attempt, chunk.ranks == 1
        rank = self._ranks[chunk.rank]
        expected = self._offsets.get((chunk.attempt, chunk.rank), 0)
        if chunk.offset > expected:
            self._mark_cut(chunk.rank, chunk.offset - expected)
        self._offsets[chunk.attempt, chunk.rank] = chunk.offset + len(chunk.data)
        if not rank.held or b"\n" in chunk.data:
            rank.held_since = time.monotonic()
        rank.held += chunk.data if self._single_rank else _NESTED_BAR.sub(rb"\1", chunk.data)
        at_once = self._single_rank or len(rank.held) > _LONGEST_HELD_BYTES
        self._show(chunk.rank, len(rank.held) if at_once else rank.held.rfind(b"\n") + 1)

    def show_unfinished_lines(self) -> None:
        for number, rank in self._ranks.items():
            # Raw output is for programs, which could not tell a repeated line from a new one.
            overdue = not self._raw and time.monotonic() - rank.held_since >= _HOLD_S
            if rank.draws_progress or overdue or number == self._at_cursor:
                self._show(number, len(rank.held))

    def finish_attempt(self) -> None:
        for number in sorted(self._ranks):
            self._end_line(number)
        self._ranks.clear()
        self._at_cursor = None

    def _end_line(self, number: int) -> None:
        """Finish the rank's line with a newline, unless this is a single rank's raw output."""
        rank = self._ranks[number]
        if (rank.held or number == self._at_cursor) and not (self._raw and self._single_rank):
            rank.held += b"\n"
            self._show(number, len(rank.held))

    def _mark_cut(self, number: int, size: int) -> None:
        self._end_line(number)
        rank, words = self._ranks[number], gap_message(size)
        rank.shown = b""
        if self._raw:
            say(f"rank {number}: {words}")
        else:
            rank.held = f"[gangline: {words}]".encode()
            self._end_line(number)

    def _show(self, number: int, size: int) -> None:
        """Write the first `size` bytes of the output that is held back for this rank."""
        rank = self._ranks[number]
        if not size:
            return
        redraws = rank.draws_progress
        text, rank.held = rank.held[:size], rank.held[size:]
        if number == self._at_cursor:
            written = self._prefixed(number, text, after=rank.shown[-1:])
        else:
            starts_anew = rank.shown.endswith(b"\r") or re.match(rb"\r[^\n]", text)
            repeated = b"" if starts_anew else rank.shown.lstrip(b"\r")
            written = self._leave_line(redraws) + self._prefixed(number, repeated + text, b"\n")
        line = (rank.shown + text).rpartition(b"\n")[2]
        rank.shown = line[max(0, line.rfind(b"\r")) :][-_LONGEST_REPEATED_BYTES:]
        self._at_cursor = number if line else None
        self._write(written)

    def _leave_line(self, for_progress: bool) -> bytes:
        """The bytes that move on from another rank's unfinished line.

        On a terminal, the ranks' progress bars overwrite each other on one line, so that they do
        not flood the screen.
        """
        if self._at_cursor is None:
            return b""
        takes_turns = for_progress and self._ranks[self._at_cursor].draws_progress
        return b"\r\x1b[K" if takes_turns and sys.stdout.isatty() else b"\n"

    def _prefixed(self, number: int, text: bytes, after: bytes) -> bytes:
        """`after` is the last byte before the text, which decides whether it begins a line."""
        if self._raw:
            return text
        return _LINE_START.sub(rb"\g<0>[%d] " % number, after + text)[len(after) :]
