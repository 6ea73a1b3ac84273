"""Make another program's text safe to put in a message."""

import re

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def one_line(text: str) -> str:
    """The text's words, without colours or control characters."""
    spaced = "".join(c if c.isprintable() else " " for c in _COLOUR.sub("", text))
    return " ".join(spaced.split())
