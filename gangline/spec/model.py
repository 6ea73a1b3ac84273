"""What a user submits. Job files, flags and the HTTP API share these fields."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from itertools import accumulate, islice
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from gangline import resource_limits
from gangline.errors import InvalidRequestError, unknown_key
from gangline.images.mounts import parse_mount
from gangline.images.references import DIGEST, parse_image
from gangline.spec import reserved_env, secret_env, sweeps
from gangline.spec.fields import DEFAULT_GRACE
from gangline.spec.requirements import parse_requirement
from gangline.units import counted, parse_bytes, parse_seconds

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
_Conditions = Annotated[
    list[Annotated[str, Field(max_length=500), AfterValidator(_condition)]],
    Field(max_length=32),
    BeforeValidator(_one_or_more),
]
_SecretNames = Annotated[
    list[str],
    Field(max_length=100),
    BeforeValidator(_one_or_more),
]
_Mounts = Annotated[
    list[Annotated[str, Field(max_length=1000), AfterValidator(_mount)]],
    Field(max_length=64),
    BeforeValidator(_one_or_more),
]
_PortNames = Annotated[
    list[Annotated[str, AfterValidator(_port_name)]],
    Field(max_length=16),
    BeforeValidator(_one_or_more),
    AfterValidator(lambda names: list(dict.fromkeys(names))),
]
_Text = Annotated[str, AfterValidator(_os_text)]
Command = Annotated[list[_Text], Field(min_length=1, fail_fast=True)]
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Mapping = Annotated[dict[_Key, _Value], WrapValidator(_in_batches)]
SecretValues = _Mapping[str, _Text]
_SweepValues = Annotated[list[_Text], Field(fail_fast=True), BeforeValidator(_split_at_commas)]
_Positive = Annotated[int, Field(ge=1, le=MAX_GPUS), BeforeValidator(_reject_bool)]
_JobId = Annotated[int, Field(ge=1, lt=2**53), BeforeValidator(_reject_bool)]


class ImageLogin(pydantic.BaseModel, extra="forbid", frozen=True, hide_input_in_errors=True):
    """A login for an image's registry."""

    username: Annotated[str, Field(max_length=500), AfterValidator(_printable)]
    password: _Text = Field(repr=False)


class JobSpec(pydantic.BaseModel):
    """A gang to run."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    command: Annotated[list[_Text], Field(fail_fast=True)] = []
    """The program and its arguments, which reach each rank exactly as given.

    Only a job with an image may leave it out.
    """
    name: Annotated[str, Field(max_length=200), AfterValidator(_printable)] | None = None
    gpus: Annotated[int | str, BeforeValidator(_gpus)] | None = None
    """The gang's total, or a range like 2-8. By default, one rank's worth on each host."""
    patience: Duration | None = None
    """With a range that starts at 0, how long to wait for a GPU before running without."""
    require: _Conditions = []
    """What every device or its agent must have, such as memory>=40GiB."""
    prefer: _Conditions = []
    """Conditions to meet if that does not delay the job, the most important first."""
    mix_vendors: bool = False
    """The gang may have GPUs of several vendors."""
    visible: Literal["gang", "rank", "all"] = "gang"
    """The devices that a rank sees: the gang's on its host, its own, or all."""
    gpus_per_rank: _Positive | None = None
    hosts: _Positive | None = None
    """Exactly this many hosts. By default, the fewest that could hold the gang."""
    gpus_per_host: _Positive | None = None
    """Exactly this many GPUs on each host."""
    per_host: bool = False
    """Start one process on each host, for launchers such as torchrun."""
    script: bool = False
    """Run the command once, on the gang's first host. It starts ranks with `gangline step`."""
    port: _PortNames = []
    """Names of ports to reserve on each host. Ranks find each in GANGLINE_PORT_<NAME>."""
    interactive: Literal["input", "terminal"] | None = None
    """Rank 0 waits for a client to attach, as `run -i` and `run -it` do."""
    launcher: Literal["tensorflow", "jax"] | None = None
    """Also set what this framework needs to find its peers."""
    sweep: Annotated[_Mapping[str, _SweepValues], BeforeValidator(_few_values)] = {}
    """Make a gang for each combination of these values, which fill {NAME} in other fields."""
    max_parallel: _Positive | None = None
    """How many members of the sweep may be queued or running at a time."""
    after: Annotated[list[_JobId], Field(max_length=1000), BeforeValidator(_split_at_commas)] = []
    """Start once these jobs or sweeps have succeeded. If one does not, this job is cancelled."""
    cpus_per_rank: Annotated[float, Field(ge=0.01, le=65536)] | None = None
    memory_per_rank: Annotated[str, AfterValidator(_size)] | None = None
    retries: Annotated[int, Field(ge=0, le=1000), BeforeValidator(_reject_bool)] = 0
    """How many times to start again after the job's own failure."""
    no_requeue: bool = False
    """Fail instead of starting again after a fault of the cluster."""
    priority: Priority = 0
    """Higher goes first. Above 0 is for admins."""
    preemptible: bool = False
    """The job may be stopped and requeued. In return it may run on GPUs held for other jobs."""
    time_limit: TimeLimit | None = None
    """The longest that each attempt may run."""
    stall_timeout: Annotated[str, AfterValidator(_timeout_or_zero)] | None = None
    """Fail an attempt once no rank has printed for this long. 0s turns off the site's default."""
    grace: Duration = DEFAULT_GRACE
    """The time between SIGTERM and SIGKILL when the job is stopped."""
    signal: Annotated[str, AfterValidator(_signal)] | None = None
    """Like USR1@5m: send the ranks this signal that long before the time limit."""
    output: Annotated[str, AfterValidator(_output_pattern)] | None = None
    """Also append each rank's output to this file on its host."""
    directory: Annotated[str, AfterValidator(_absolute)] | None = None
    """Where ranks start. Clients send their own working directory."""
    upload: Annotated[str, AfterValidator(_absolute)] | None = None
    """A folder to send to every host, except what .gitignore names. Ranks start in the copy."""
    upload_id: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The id that POST /v1/uploads returned for the `upload` folder. Clients fill it in."""
    image: Annotated[str, Field(max_length=4096), AfterValidator(_image)] | None = None
    """A container image: its name in a registry, docker-archive:PATH or oci-archive:PATH."""
    image_digest: Annotated[str, Field(pattern=f"^{DIGEST}$")] | None = None
    """Exactly which image. Clients fill it in for an archive, and the server for a tag."""
    image_login: ImageLogin | None = Field(default=None, exclude=True, repr=False)
    """The submitter's login for the registry, which clients fill in. It is never sent back."""
    mount: _Mounts = []
    """Folders of the host to show in the image, each as SRC[:DST][:ro]."""
    env: _Mapping[Annotated[str, AfterValidator(_unreserved)], _Text] = {}
    secret: _SecretNames = []
    """Variables to take from the submitter's environment, which no route shows."""
    secret_values: SecretValues = Field(default={}, exclude=True, repr=False)
    """The value of each name in `secret`, which clients fill in. It is never sent back."""
    clean_env: bool = False
    """Start from the agent's bare environment, not the submitter's."""
    inherited_env: _Mapping[Annotated[str, AfterValidator(_variable_name)], _Text] | None = None
    """The submitter's environment, which clients fill in."""
    inherited_umask: Annotated[int, Field(ge=0, le=0o777)] | None = None
    """The submitter's umask, which clients fill in."""
    inherited_limits: _Mapping[
        Annotated[str, AfterValidator(_limit_name)], Annotated[int, Field(ge=-1, lt=2**63)]
    ] = {}
    """The submitter's soft resource limits, with -1 for none, which clients fill in."""

    @property
    def gpu_range(self) -> tuple[int, int]:
        on_each_host = self.gpus_per_host or self.gpus_per_rank or 1
        gpus = on_each_host * (self.hosts or 1) if self.gpus is None else self.gpus
        least, _, most = str(gpus).partition("-")
        return int(least), int(most or least)

    @property
    def memory_per_rank_mib(self) -> int | None:
        size = self.memory_per_rank
        return math.ceil(parse_bytes(size) / 2**20) if size else None

    @field_validator("secret")
    @classmethod
    def _check_secret(cls, names: list[str], info: ValidationInfo) -> list[str]:
        env = info.data.get("env", ())
        return [secret_env.check_name(name, env) for name in dict.fromkeys(names)]

    @field_validator("inherited_env")
    @classmethod
    def _inherit_no_secret(
        cls, env: dict[str, str] | None, info: ValidationInfo
    ) -> dict[str, str] | None:
        return env and secret_env.without_secrets(env, info.data.get("secret", ()))

    @model_validator(mode="after")
    def _check_program(self) -> Self:
        if not (self.command or self.image):
            raise ValueError("the job has no command; put one after -- or in the job file")
        if self.command and not self.command[0]:
            raise ValueError("the command's first word is empty")
        for name in ("mount", "image_digest", "image_login"):
            if getattr(self, name) and not self.image:
                raise ValueError(f"{name} goes with an image")
        return self

    @model_validator(mode="after")
    def _check_script_and_interactive(self) -> Self:
        if self.script and not self.command:
            raise ValueError("script needs a command")
        if self.script and self.per_host:
            raise ValueError("a script runs once; in it, use `gangline step --per-host`")
        if self.script and self.launcher == "tensorflow":
            raise ValueError("steps do not get TF_CONFIG, so script excludes launcher tensorflow")
        for name in ("sweep", "retries", "preemptible") if self.interactive else ():
            if getattr(self, name):
                raise ValueError(f"an interactive job runs only once, so it excludes {name}")
        return self

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        least, most = self.gpu_range
        each = self.gpus_per_rank or 1
        if most > MAX_GPUS:
            raise ValueError(f"{most} GPUs are more than the limit of {MAX_GPUS}")
        sweeps.check(self.sweep, vars(self))
        if self.directory and (self.upload or self.upload_id):
            raise ValueError("ranks start in the upload, so upload excludes directory")
        if self.max_parallel and not self.sweep:
            raise ValueError("max_parallel goes with a sweep")
        if self.gpus_per_rank and not most:
            raise ValueError("gpus_per_rank needs GPUs")
        if self.preemptible and self.no_requeue:
            raise ValueError("a preempted job is requeued, so preemptible excludes no_requeue")
        if self.patience and (least or not most):
            raise ValueError("patience goes with a range of GPUs that starts at 0, like 0-2")
        for gpus in filter(None, (least, most)):
            ranks = gpus // each
            if gpus % each:
                raise ValueError(f"{counted(gpus, 'GPU')} cannot be split into ranks of {each}")
            if self.hosts and self.hosts > ranks:
                raise ValueError(
                    f"{counted(ranks, 'rank')} cannot be spread over {self.hosts} hosts"
                )
            if self.per_host and self.gpus_per_rank and self.hosts not in (None, ranks):
                raise ValueError(f"one rank of {each} GPUs on each host makes {ranks} hosts")
        return self

    @model_validator(mode="after")
    def _check_gpus_per_host(self) -> Self:
        if not (on_each := self.gpus_per_host):
            return self
        if not self.gpu_range[1]:
            raise ValueError("gpus_per_host needs GPUs")
        each = self.gpus_per_rank or 1
        if on_each % each:
            raise ValueError(f"{counted(on_each, 'GPU')} on a host cannot make ranks of {each}")
        if self.per_host and self.gpus_per_rank not in (None, on_each):
            raise ValueError("with per_host, gpus_per_rank and gpus_per_host must be the same")
        for gpus in filter(None, self.gpu_range):
            if gpus % on_each:
                raise ValueError(f"{counted(gpus, 'GPU')} cannot be split into hosts of {on_each}")
            if self.hosts not in (None, gpus // on_each):
                hosts = counted(gpus // on_each, "host")
                raise ValueError(f"{gpus} GPUs at {on_each} a host make {hosts}, not {self.hosts}")
        return self


def parse_spec(fields: object, locate: Callable[[str], str] = str) -> JobSpec:
    """Validate a job. For errors, `locate` describes where a field came from, such as a line."""
    try:
        return JobSpec.model_validate(fields)
    except pydantic.ValidationError as error:
        # Report an unknown key first: if it is a misspelling, it also explains a missing key.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InvalidRequestError(_explain(problems[0], locate)) from None


def problem_message(problem: Mapping[str, Any]) -> str:
    """The message of one of pydantic's errors, reworded to follow a field's name."""
    return str(problem["msg"]).removeprefix("Value error, ").replace("Input should", "must")


def _explain(problem: Mapping[str, Any], locate: Callable[[str], str]) -> str:
    """Describe a validation error. Pydantic's own text quotes the input, which may be a secret."""
    message = problem_message(problem)
    if not problem["loc"]:
        return "a job must be a mapping of fields" if problem["type"] == "model_type" else message
    field, *inner = problem["loc"]
    if problem["type"] == "extra_forbidden":
        message = unknown_key(field, JobSpec.model_fields)
    entry = f" {inner[0]}" if inner and field.endswith(("env", "sweep")) else ""
    return f"{locate(field)}{entry}: {message}"
