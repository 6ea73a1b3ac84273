"""Results on standard output."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence

import msgspec
import typer

from gangline.cli.render.stderr import plain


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
