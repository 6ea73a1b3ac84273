"""Options that several commands share, and the reading of their values."""

import time
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from typer import Option

from gangline.errors import InvalidRequestError
from gangline.units import parse_seconds

CpuDevices = Annotated[
    int | None,
    Option(metavar="N", min=1, max=256, help="Use N CPU OpenCL devices in place of GPUs."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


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
