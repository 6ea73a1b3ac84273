"""Read the shell script behind a job's command, to advise on it. Nothing here runs it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gangline.launchers import SHELLS

_READ_BYTES = 1 << 16


def script_of(command: Sequence[str], directory: str) -> str:
    """The text of `sh -c TEXT`, `bash FILE` or `./FILE`. Empty for any other command."""
    if os.path.basename(command[0]) in SHELLS:
        operand = next((word for word in command[1:] if not word.startswith("-")), "")
        options = command[1 : command.index(operand)] if operand else ()
        if any(re.fullmatch("-[a-z]*c[a-z]*", option) for option in options):
            return operand
        return read_script(Path(directory, operand))
    text = read_script(Path(directory, command[0])) if "/" in command[0] else ""
    interpreter = text.partition("\n")[0].split() if text.startswith("#!") else ["sh"]
    return text if any(os.path.basename(word) in SHELLS for word in interpreter) else ""


def read_script(path: Path) -> str:
    """Its start. Empty for a binary, or for a file that only the job's hosts can read."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(_READ_BYTES)
            return "" if "\0" in text else text
    return ""


def simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command in a script, as far as that can be told line by line."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        words: list[str] = []
        with suppress(ValueError):  # a quotation that goes on in the next line
            for word in lexer:
                if word and not word.strip(";&|()"):
                    yield words
                    words = []
                else:
                    words.append(word)
        yield words
