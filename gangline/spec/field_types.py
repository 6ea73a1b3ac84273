"""The values that a job's fields take, each checked by itself. `model.py` checks them together."""

import re
import unicodedata
from collections.abc import Callable
from itertools import accumulate, islice
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WrapValidator,
)

from gangline import resource_limits
from gangline.images.mounts import parse_mount
from gangline.images.references import parse_image
from gangline.spec import reserved_env, sweeps
from gangline.spec.requirements import parse_requirement
from gangline.units import parse_bytes, parse_seconds

MAX_GPUS = 16384
_MAX_ARGUMENT_BYTES = 128 * 1024  # Linux's limit on one argument or variable
_WARNING_SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "URG", "XCPU")
_DEFAULT_LEAD_S = 60  # the same as Slurm's default


def _os_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("has a NUL character")
    if len(text.encode(errors="surrogateescape")) >= _MAX_ARGUMENT_BYTES:
        raise ValueError("is longer than the 128 KiB that Linux allows")
    return text


def _variable_name(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("is not a variable's name")
    return _os_text(name)


def _unreserved(name: str) -> str:
    if name in reserved_env.RESERVED:
        raise ValueError("is set by Gangline for each rank")
    return _variable_name(name)


def _printable(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError("has a control character")
    return name


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} is not an absolute path")
    return _os_text(path)


def _size(text: str) -> str:
    if not 1 << 20 <= parse_bytes(text) <= 1 << 50:
        raise ValueError(f"{text!r} is not between 1 MiB and 1024 TiB")
    return text


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _gpus(value: object) -> int | str:
    match = re.fullmatch(r"(\d{1,20})(?:\s*[-\u2013]\s*(\d{1,20}))?", str(value).strip())
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ValueError(f"{str(value)[:40]!r} is neither a count nor a range like 2-8")
    least, most = int(match[1]), int(match[2] or match[1])
    if most > MAX_GPUS:
        raise ValueError(f"{most} is more than the limit of {MAX_GPUS}")
    return most if least == most else f"{least}-{most}"


def _duration(text: str) -> str:
    if parse_seconds(text) > 10 * 365 * 86400:
        raise ValueError(f"{text!r} is longer than ten years")
    return text


def _output_pattern(pattern: str) -> str:
    """`sweeps.check` validates the placeholders, because they may use the sweep's names."""
    if not pattern:
        raise ValueError("is empty; write a pattern like out/{job}.{rank}.log")
    return _os_text(pattern)


def parse_signal(text: str) -> tuple[str, float]:
    """Parse `USR1@5m` into the signal's full name and its seconds before the time limit."""
    name, at, lead = text.strip().partition("@")
    name = name.upper().removeprefix("SIG")
    if name not in _WARNING_SIGNALS:
        choices = ", ".join(_WARNING_SIGNALS)
        raise ValueError(f"{text!r} is not like USR1@5m, with a signal from {choices}")
    return f"SIG{name}", parse_seconds(_positive_duration(lead)) if at else _DEFAULT_LEAD_S


def _signal(text: str) -> str:
    parse_signal(text)
    return text


def _limit_name(name: str) -> str:
    if name not in resource_limits.NAMES:
        raise ValueError(f"{name!r} is not one of {', '.join(resource_limits.NAMES)}")
    return name


def _positive_duration(text: str) -> str:
    if parse_seconds(text) < 1:
        raise ValueError("must be at least 1s")
    return _duration(text)


def _timeout_or_zero(text: str) -> str:
    return _positive_duration(text) if parse_seconds(text) else text


def _condition(text: str) -> str:
    parse_requirement(text)
    return _printable(text.strip())


def _image(text: str) -> str:
    parse_image(text)
    return _printable(text)


def _mount(text: str) -> str:
    parse_mount(text)
    return _printable(text)


def _port_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,31}", text, re.ASCII):
        raise ValueError(f"{text[:40]!r} is not a name like jupyter; Gangline picks the number")
    return text.lower()


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _split_at_commas(value: object) -> object:
    if isinstance(value, str):
        # More parts than this are refused anyway.
        return [part.strip() for part in value.split(",", sweeps.MAX_MEMBERS)]
    return [value] if isinstance(value, int | float) else value


def _few_values(sweep: object) -> object:
    """Refuse a sweep that is plainly too large before each of its values is validated."""
    given = sweep.values() if isinstance(sweep, dict) else ()
    lists = (values for values in map(_split_at_commas, given) if isinstance(values, list))
    if any(more >= sweeps.MAX_MEMBERS for more in accumulate(len(each[1:]) for each in lists)):
        raise ValueError(f"it has more combinations than the limit of {sweeps.MAX_MEMBERS}")
    return sweep


def _in_batches(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Stop at a mapping's first bad batch, since pydantic would gather an error for every entry."""
    if not isinstance(value, dict):
        return validate(value)
    entries = iter(value.items())
    valid: dict[Any, Any] = {}
    while batch := dict(islice(entries, 100)):
        valid |= validate(batch)
    return valid


Priority = Annotated[int, Field(ge=-1000, le=1000), BeforeValidator(_reject_bool)]
TimeLimit = Annotated[str, AfterValidator(_positive_duration)]
Duration = Annotated[str, AfterValidator(_duration)]
Conditions = Annotated[
    list[Annotated[str, Field(max_length=500), AfterValidator(_condition)]],
    Field(max_length=32),
    BeforeValidator(_one_or_more),
]
SecretNames = Annotated[
    list[str],
    Field(max_length=100),
    BeforeValidator(_one_or_more),
]
Mounts = Annotated[
    list[Annotated[str, Field(max_length=1000), AfterValidator(_mount)]],
    Field(max_length=64),
    BeforeValidator(_one_or_more),
]
PortNames = Annotated[
    list[Annotated[str, AfterValidator(_port_name)]],
    Field(max_length=16),
    BeforeValidator(_one_or_more),
    AfterValidator(lambda names: list(dict.fromkeys(names))),
]
Text = Annotated[str, AfterValidator(_os_text)]
Command = Annotated[list[Text], Field(min_length=1, fail_fast=True)]
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Mapping = Annotated[dict[_Key, _Value], WrapValidator(_in_batches)]
SecretValues = _Mapping[str, Text]
_SweepValues = Annotated[list[Text], Field(fail_fast=True), BeforeValidator(_split_at_commas)]
Positive = Annotated[int, Field(ge=1, le=MAX_GPUS), BeforeValidator(_reject_bool)]
_JobId = Annotated[int, Field(ge=1, lt=2**53), BeforeValidator(_reject_bool)]
Name = Annotated[str, Field(max_length=200), AfterValidator(_printable)]
UserName = Annotated[str, Field(max_length=500), AfterValidator(_printable)]
Arguments = Annotated[list[Text], Field(fail_fast=True)]
Gpus = Annotated[int | str, BeforeValidator(_gpus)]
Sweep = Annotated[_Mapping[str, _SweepValues], BeforeValidator(_few_values)]
JobIds = Annotated[list[_JobId], Field(max_length=1000), BeforeValidator(_split_at_commas)]
MemorySize = Annotated[str, AfterValidator(_size)]
Retries = Annotated[int, Field(ge=0, le=1000), BeforeValidator(_reject_bool)]
TimeoutOrZero = Annotated[str, AfterValidator(_timeout_or_zero)]
WarningSignal = Annotated[str, AfterValidator(_signal)]
OutputPattern = Annotated[str, AfterValidator(_output_pattern)]
AbsolutePath = Annotated[str, AfterValidator(_absolute)]
Image = Annotated[str, Field(max_length=4096), AfterValidator(_image)]
Env = _Mapping[Annotated[str, AfterValidator(_unreserved)], Text]
InheritedEnv = _Mapping[Annotated[str, AfterValidator(_variable_name)], Text]
ResourceLimits = _Mapping[
    Annotated[str, AfterValidator(_limit_name)], Annotated[int, Field(ge=-1, lt=2**63)]
]
