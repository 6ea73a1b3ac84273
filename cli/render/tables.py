"""Results on standard output, and the options that several commands share."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer

from gangline.cli.render.stderr import plain
from gangline.errors import InvalidRequestError
from gangline.units import parse_seconds

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def duration(flag: str, text: str, may_be_zero: bool = False) -> float:
    try:
        seconds = parse_seconds(text)
    except ValueError as error:
        raise InvalidRequestError(f"{flag}: {error}") from None
    if not (seconds or may_be_zero):
        raise InvalidRequestError(f"{flag} must be more than 0")
    return seconds


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never wrapped or cut, so that a pipe sees whole values."""
    lines = [list(header), *([plain("-" if c is None else str(c)) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, cells in enumerate(lines):
        line = "  ".join(map(str.ljust, cells, widths)).rstrip()
        typer.secho(line, bold=number == 0)
