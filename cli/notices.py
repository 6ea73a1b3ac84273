"""Words for the user, on standard error."""

import sys


def plain(text: str) -> str:
    """Users' text with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(f"gangline: {plain(message)}", file=sys.stderr, flush=True)
