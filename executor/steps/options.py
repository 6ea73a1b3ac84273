"""The arguments of `gangline step`."""

import argparse
from dataclasses import dataclass
from typing import NoReturn


class StepError(Exception):
    """The step cannot run, whatever other steps do. The message is for the script's user."""


@dataclass(frozen=True)
class StepOptions:
    command: tuple[str, ...] = ()
    ranks: int | None = None
    gpus: int | None = None
    per_host: bool = False
    raw: bool = False


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StepError(message)


_parser = _Parser(
    "gangline step",
    usage="%(prog)s [--per-host] [--ranks N] [--gpus N] [--raw] -- COMMAND...",
    description="Start ranks on the gang's hosts, show their output, and exit with their code.",
    add_help=False,
    allow_abbrev=False,
)
_parser.add_argument("--ranks", type=int, metavar="N", help="how many processes")
_parser.add_argument(
    "--gpus", type=int, metavar="N", help="their GPUs in all (default: the gang's)"
)
_parser.add_argument("--per-host", action="store_true", help="one process on each host")
_parser.add_argument("--raw", action="store_true", help="omit the [RANK] prefix")
HELP = _parser.format_help()


def parse_step(words: list[str]) -> StepOptions | None:
    """None if they ask for help. Raises StepError."""
    cut = words.index("--") if "--" in words else len(words)
    if {"-h", "--help"} & set(words[:cut]):
        return None
    given, extra = _parser.parse_known_args(words[:cut])
    if extra and extra[0].startswith("-"):
        raise StepError(f"there is no option {extra[0]}; see `gangline step --help`")
    if extra or not any(words[cut + 1 : cut + 2]):
        raise StepError("put the command after --, as in `gangline step -- python train.py`")
    if (given.ranks is not None and given.ranks < 1) or (given.gpus or 0) < 0:
        raise StepError("--ranks must be at least 1, and --gpus at least 0")
    return StepOptions(tuple(words[cut + 1 :]), **vars(given))
