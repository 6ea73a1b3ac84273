"""Results on standard output, and the options that several commands share."""

import csv
import json
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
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


def moment(flag: str, text: str, ahead: bool = False) -> float:
    """A date in local time, `now`, or a duration: that long ago, or with `ahead` from now."""
    with suppress(ValueError):  # It may be a date.
        seconds = 0 if text.strip().lower() == "now" else parse_seconds(text)
        return time.time() + (seconds if ahead else -seconds)
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise InvalidRequestError(
            f"{flag}: {text!r} is neither a duration like 2d nor a date like 2026-03-31 14:00"
        ) from None


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet could take for a formula or a number gets an apostrophe."""

    def cell(value: object) -> object:
        if isinstance(value, str) and not (value[:1].isalpha() or value[:1] == "_"):
            return f"'{value}"
        return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value

    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *(map(cell, r) for r in rows)])


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never wrapped or cut, so that a pipe sees whole values."""
    lines = [list(header), *([plain("-" if c is None else str(c)) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, cells in enumerate(lines):
        line = "  ".join(map(str.ljust, cells, widths)).rstrip()
        typer.secho(line, bold=number == 0)
