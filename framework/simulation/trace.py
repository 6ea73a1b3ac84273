"""Read a trace: a CSV file of job, user, submit_s, duration_s, gpus and perhaps time_limit_s."""

import csv
import io
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gangline.errors import InvalidRequestError
from gangline.textfile import read_text
from gangline.units import counted

_COLUMNS = ("job", "user", "submit_s", "duration_s", "gpus")


@dataclass(frozen=True, eq=False)
class TracedJob:
    name: str
    user: str
    submit_s: float
    duration_s: float
    gpus: int
    time_limit_s: float | None = None


def read_trace(path: Path, warn: Callable[[str], None] = warnings.warn) -> list[TracedJob]:
    """The jobs that have GPUs. Only GPUs are simulated, so the others could delay nobody."""
    try:
        text = read_text(path)
    except OSError as error:
        raise InvalidRequestError(f"cannot read {path}: {error.strerror}") from None
    try:
        jobs = next(filter(None, (_read(path, text, delimiter) for delimiter in ",;\t|")), None)
    except csv.Error as error:
        raise InvalidRequestError(f"{path} is not CSV: {error}") from None
    if not jobs:
        raise InvalidRequestError(
            f"{path} needs a header of {', '.join(_COLUMNS)}, and rows below it"
        )
    with_gpus = [job for job in jobs if job.gpus]
    if not with_gpus:
        raise InvalidRequestError(f"{path} has no job with a GPU")
    if left_out := len(jobs) - len(with_gpus):
        warn(f"left out {counted(left_out, 'job')} with no GPU, since only GPUs are simulated")
    return with_gpus


def _read(path: Path, text: str, delimiter: str) -> list[TracedJob]:
    """Parse with this delimiter, skipping any lines above the header and any row of totals."""
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    jobs = []
    for row in rows:
        cells = [cell.strip() for cell in row]
        names = [re.sub(r"[\s-]", "_", cell.lstrip("\ufeff").lower()) for cell in cells]
        if set(_COLUMNS) <= set(names):
            header = names
        elif header and any(cells) and not _is_comment(cells):
            try:
                if any(cells[len(header) :]):
                    raise ValueError("it has more values than the header has columns")
                fields = dict(zip(header, cells, strict=False))
                if fields.get("user") or fields.get("job", "").lower() not in ("total", "sum"):
                    jobs.append(_job(fields, decimal_comma=delimiter == ";"))
            except ValueError as error:
                raise InvalidRequestError(f"{path}, line {rows.line_num}: {error}") from None
    return jobs


def _is_comment(cells: list[str]) -> bool:
    """A job may be named `#1` or `#N/A`, so a row with numbers is a comment only after `# `."""
    first, *rest = cells
    has_numbers = len(cells) >= len(_COLUMNS) and any(cell[:1].isdecimal() for cell in rest)
    return first.startswith("# ") or (first.startswith("#") and not has_numbers)


def _job(row: dict[str, str], decimal_comma: bool) -> TracedJob:
    """A spreadsheet separates with semicolons where a comma is its decimal mark."""

    def number(column: str) -> float:
        text = row.get(column, "")
        if decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
            raise ValueError(
                f"{column} is {text!r}, whose point may mark thousands or decimals; write "
                f"{text.replace('.', '')} or {text}0"
            )
        if not re.fullmatch(r"\+?\d{1,12}(\.\d*)?([eE]\+?0?\d)?", text):
            raise ValueError(f"{column} is {text!r}; write a plain number, like 1234 or 12.5")
        return float(text)

    gpus = number("gpus")
    if gpus % 1:
        raise ValueError(f"gpus is {gpus:g}, and must be a whole number")
    if not row.get("job"):
        raise ValueError("job is empty")
    limit_s = number("time_limit_s") if row.get("time_limit_s") else None
    if limit_s == 0:
        raise ValueError("time_limit_s is 0; leave it empty for a job with no limit")
    duration_s = min(number("duration_s"), limit_s or math.inf)  # The limit would stop it.
    user = row.get("user", "").removeprefix("'")  # which keeps a name text in a spreadsheet
    return TracedJob(row["job"], user, number("submit_s"), duration_s, int(gpus), limit_s)
