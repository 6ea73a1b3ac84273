"""Sizes, durations and counts as people write them."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = (
    rf"{_NUMBER}\s*(w|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*"
)


def parse_bytes(text: str) -> int:
    """`16G`, `16 GB` and `16GiB` are all 16 * 2**30, as in Slurm and Mesos."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b|i)?|b)", text.strip().lower())
    if not match or len(match[1]) > 20:
        raise ValueError(f"{text!r} is not a size; write it with a unit, like 512MiB or 16G")
    return math.ceil(float(match[1]) * (1 << 10 * "bkmgt".index(match[2] or "b")))


def parse_seconds(text: str) -> float:
    """Parse a duration such as `90m`, `1h30m`, `1:30:00` or Slurm's `2-12:00:00`.

    A bare number or `1:30` is refused as ambiguous: Slurm reads the first number as minutes, while
    other tools read it as seconds or hours.
    """
    cleaned = text.strip().lower()
    if len(cleaned) > 100:
        raise ValueError(f"{text[:100]!r}… is not a duration; it is over 100 characters long")
    if cleaned == "0":
        return 0
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", cleaned):
        return sum(int(n or 0) * _SECONDS[u] for n, u in zip(clock.groups(), "dhms", strict=True))
    if re.fullmatch(f"(?:{_DURATION_PART})+", cleaned):
        parts = re.findall(_DURATION_PART, cleaned)
        return sum(float(number) * _SECONDS[unit[0]] for number, unit in parts)
    raise ValueError(f"{text!r} is not a duration; write it like 30s, 90m, 2h or 1:30:00")


def format_bytes(size: float, exact: bool = False) -> str:
    power = min(4, (max(1, int(size)).bit_length() - 1) // 10)
    while exact and power > 2 and size % 1024**power:
        power -= 1
    return f"{round(size / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_mib(size_mib: float) -> str:
    return format_bytes(size_mib * 2**20)


def format_seconds(seconds: float) -> str:
    """Format a duration with its two largest units, like `3h20m`."""
    parts: list[str] = []
    rest = round(seconds)
    for unit in "dhms":
        count, rest = divmod(rest, _SECONDS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def counted(count: float, noun: str) -> str:
    return f"{count:.15g} {noun}{'' if count == 1 else 's'}"


def number_ranges(numbers: Iterable[int], most: int | None = None) -> str:
    """Such as "0, 1, 3-9". What does not fit in `most` entries is only counted."""
    runs: list[list[int]] = []
    for _, placed in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in placed]
        runs += [run] if len(run) > 3 else [[number] for number in run]
    shown = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:most]]
    left_out = sum(map(len, runs[len(shown) :]))
    return ", ".join(shown) + (f" and {left_out} more" if left_out else "")


def listed(items: Sequence[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def named_jobs(ids: Iterable[int], most: int = 4) -> str:
    """Such as "job 7" or "jobs 7 and 9"."""
    numbers = list(map(str, sorted(ids)))
    return f"{'job' if len(numbers) == 1 else 'jobs'} {listed(numbers, most)}"


def named_ranks(ranks: Sequence[int], most: int | None = None) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {number_ranges(ranks, most)}"
