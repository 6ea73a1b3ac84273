"""A job's output as one text, with its gaps marked."""

from collections.abc import Iterable

from gangline.protocol.api_types import LogChunk
from gangline.units import format_bytes


def gap_message(size: int) -> str:
    """What a jump in a rank's offsets means."""
    return f"{format_bytes(size)} of output cut here: only its start and end are kept"


def output_text(chunks: Iterable[LogChunk | None]) -> str:
    text = bytearray()
    offsets: dict[tuple[int, int], int] = {}

    def mark(words: str) -> None:
        if text and not text.endswith(b"\n"):
            text.extend(b"\n")
        text.extend(f"[gangline: {words}]\n".encode(errors="replace"))

    for chunk in filter(None, chunks):
        if chunk.problem:
            mark(chunk.problem)
        if chunk.data:
            if size := chunk.offset - offsets.get((chunk.attempt, chunk.rank), 0):
                mark(gap_message(size))
            offsets[chunk.attempt, chunk.rank] = chunk.offset + len(chunk.data)
            text.extend(chunk.data)
    return text.decode(errors="replace")
