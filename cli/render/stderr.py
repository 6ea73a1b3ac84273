"""Messages for the user, on standard error."""

import sys
from collections.abc import Iterable, Sequence


def plain(text: str) -> str:
    """Escape control characters, so that text from users cannot send commands to a terminal."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(f"gangline: {plain(message)}", file=sys.stderr, flush=True)


def say_retrying(error: Exception) -> None:
    say(f"{error}; trying again")


def upload_progress(blocks: Sequence[bytes]) -> Iterable[bytes]:
    """Show the upload's progress: a bar on a terminal, and otherwise a single line."""
    from rich.console import Console
    from rich.progress import track

    from gangline.units import format_bytes

    words = f"uploading {format_bytes(sum(map(len, blocks)))}"
    if sys.stderr.isatty():
        return track(blocks, words, console=Console(stderr=True))
    say(words)
    return blocks
