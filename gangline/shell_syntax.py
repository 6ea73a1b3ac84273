"""Recognise a command that was written for a shell, although no shell runs it."""

import re

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
# A program followed by arguments. A path that merely has a space in it does not match.
_SEVERAL_WORDS = re.compile(r"[^/\s]+\s|\S+\s+-|\S+\.(py|sh)\s")


def shell_advice(first_word: str) -> str | None:
    """For a command's first word that is not a program. The advice quotes no value."""
    if found := ASSIGNMENT.match(first_word):
        name = found[1]
        return (
            f"no shell runs the command, so it cannot begin with {name}=…; give "
            f"--env {name}=VALUE or, for a key or password, export it and give --secret {name}"
        )
    if _SEVERAL_WORDS.match(first_word):
        return (
            "no shell runs the command, so all that is in one pair of quotes is taken for a "
            "program's name; leave the quotes out, or put `sh -c` before them"
        )
    return None
