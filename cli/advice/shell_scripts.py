"""Read the shell script behind a job's command, to advise on it. Nothing here runs it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gangline.launchers import SHELLS

_READ_BYTES = 1 << 16
_MAX_DEPTH = 3  # How many levels of scripts that call other scripts are read.
# Words that come before a command's real program.
_PREFIX_WORD = re.compile(
    r"\w+=.*|[\d.]+[smhd]?|if|then|else|do|exec|env|time|timeout|nohup|nice|numactl|srun"
)
_RUN_TOOLS = ("uv", "conda", "mamba", "micromamba", "pixi", "poetry", "pdm")
_FLAGS_WITH_VALUES = "-n --name -p --prefix -e --environment --with --extra --group --python"


def program_and_arguments(words: Sequence[str]) -> Sequence[str]:
    """A command without its leading assignments, `env`, `uv run` and their like."""
    while words:
        first = words[0]
        if (
            os.path.basename(first) in _RUN_TOOLS and "run" in words[1:2]
        ) or first in _FLAGS_WITH_VALUES.split():
            words = words[2:]
        elif first.startswith("-") or any(map(_PREFIX_WORD.fullmatch, (first, Path(first).name))):
            words = words[1:]
        else:
            break
    return words


def script_of(command: Sequence[str], directory: str) -> str:
    """The text of `sh -c TEXT`, `bash FILE` or `./FILE`. Empty for any other command."""
    program, *arguments = program_and_arguments(command) or [""]
    if os.path.basename(program) not in SHELLS:
        return read_script(Path(directory, program)) if "/" in program else ""
    inline, remaining = False, iter(arguments)
    for word in remaining:
        if not word.startswith("-"):
            return word if inline else read_script(Path(directory, word))
        if not word.startswith("--"):
            inline |= "c" in word
            if word.endswith("o"):  # as in `-eo pipefail`
                next(remaining, None)
    return ""


def read_script(path: Path) -> str:
    """The start of the file. Empty if it is binary, or cannot be read on this machine."""
    # The file may exist only on the job's hosts, and the advice is optional.
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(_READ_BYTES)
            return "" if "\0" in text else text
    return ""


def commands_run_by(command: Sequence[str], directory: str) -> list[Sequence[str]]:
    """The command itself, and those in the shell scripts that it runs."""
    found: list[Sequence[str]] = [command]
    level, seen = [command], set()
    for _ in range(_MAX_DEPTH):
        scripts = [text for each in level if (text := script_of(each, directory)) not in seen]
        seen.update(scripts)
        shell_scripts = filter(_is_for_a_shell, dict.fromkeys(scripts))
        level = [words for text in shell_scripts for words in simple_commands(text)]
        found += level
    return found


def simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command in a script, as far as that can be told line by line."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        words: list[str] = []
        with suppress(ValueError):  # A quoted string continues on the next line.
            for word in lexer:
                if word and not word.strip(";&|()"):
                    yield words
                    words = []
                else:
                    words.append(word)
        yield words


def _is_for_a_shell(script: str) -> bool:
    interpreter = script.partition("\n")[0].split() if script.startswith("#!") else ["sh"]
    return any(os.path.basename(word) in SHELLS for word in interpreter)
