"""What a user submits. Job files, flags and the HTTP API share these fields."""

import difflib
import math
import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from gangline import variables
from gangline.errors import InvalidRequestError
from gangline.units import counted, parse_bytes

MAX_GPUS = 16384
_MAX_ARGUMENT_BYTES = 128 * 1024  # Linux's limit on one argument or variable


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
    if name in variables.RESERVED:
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


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_Text = Annotated[str, AfterValidator(_os_text)]
_Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0, le=MAX_GPUS)]
_Positive = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=1, le=MAX_GPUS)]


class JobSpec(pydantic.BaseModel):
    """A gang to run."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    command: Annotated[list[_Text], Field(min_length=1)]
    """The program and its arguments, which reach each rank exactly as given."""
    name: Annotated[str, Field(max_length=200), AfterValidator(_printable)] | None = None
    gpus: _Count | None = None
    """The gang's total. By default, one rank's worth on each host."""
    gpus_per_rank: _Positive | None = None
    hosts: _Positive | None = None
    """Exactly this many hosts. By default, the fewest that could hold the gang."""
    per_host: bool = False
    """Start one process on each host, for torchrun and its like."""
    cpus_per_rank: Annotated[float, Field(ge=0.01, le=65536)] | None = None
    memory_per_rank: Annotated[str, AfterValidator(_size)] | None = None
    directory: Annotated[str, AfterValidator(_absolute)] | None = None
    """Where ranks start. Clients send their own working directory."""
    env: dict[Annotated[str, AfterValidator(_unreserved)], _Text] = {}
    clean_env: bool = False
    """Start from the agent's bare environment, not the submitter's."""
    inherited_env: dict[Annotated[str, AfterValidator(_variable_name)], _Text] | None = None
    """The submitter's environment, which clients fill in."""

    @property
    def total_gpus(self) -> int:
        return (self.gpus_per_rank or 1) * (self.hosts or 1) if self.gpus is None else self.gpus

    @property
    def memory_per_rank_mib(self) -> int | None:
        size = self.memory_per_rank
        return math.ceil(parse_bytes(size) / 2**20) if size else None

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if not self.command[0]:
            raise ValueError("the command's first word is empty")
        gpus, each = self.total_gpus, self.gpus_per_rank or 1
        if gpus > MAX_GPUS:
            raise ValueError(f"{gpus} GPUs are more than the limit of {MAX_GPUS}")
        if gpus % each or (self.gpus_per_rank and not gpus):
            raise ValueError(f"{counted(gpus, 'GPU')} cannot be split into ranks of {each}")
        ranks = gpus // each
        if gpus and self.hosts and self.hosts > ranks:
            raise ValueError(f"{counted(ranks, 'rank')} cannot be spread over {self.hosts} hosts")
        if self.per_host and self.gpus_per_rank and self.hosts not in (None, ranks):
            raise ValueError(f"one rank of {each} GPUs on each host makes {ranks} hosts")
        return self


def parse_spec(fields: object, locate: Callable[[str], str] = str) -> JobSpec:
    """Validate a job. `locate` words where a field came from, such as a file's line."""
    try:
        return JobSpec.model_validate(fields)
    except pydantic.ValidationError as error:
        # A misspelt key explains a missing one, so it goes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InvalidRequestError(_explain(problems[0], locate)) from None


def _explain(problem: Mapping[str, Any], locate: Callable[[str], str]) -> str:
    """Pydantic's own text would quote the input, which may be a secret."""
    message = str(problem["msg"]).removeprefix("Value error, ").replace("Input should", "must")
    if not problem["loc"]:
        return "a job must be a mapping of fields" if problem["type"] == "model_type" else message
    field, *inner = problem["loc"]
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(field.lower(), JobSpec.model_fields, n=1)
        message = "is not a field of a job" + (f"; did you mean {close[0]}?" if close else "")
    elif field == "command" and problem["type"] in ("missing", "too_short"):
        return "the job has no command; put one after -- or in the job file"
    entry = f" {inner[0]}" if inner and field.endswith("env") else ""
    return f"{locate(field)}{entry}: {message}"
