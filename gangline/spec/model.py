"""What a user submits. Job files, flags and the HTTP API share these fields."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import (
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gangline.errors import InvalidRequestError, unknown_key
from gangline.images.references import DIGEST
from gangline.spec import field_types, secret_env, sweeps
from gangline.spec.field_types import MAX_GPUS
from gangline.spec.fields import DEFAULT_GRACE
from gangline.units import counted, parse_bytes


class ImageLogin(pydantic.BaseModel, extra="forbid", frozen=True, hide_input_in_errors=True):
    """A login for an image's registry."""

    username: field_types.UserName
    password: field_types.Text = Field(repr=False)


class JobSpec(pydantic.BaseModel):
    """A gang to run."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    command: field_types.Arguments = []
    """The program and its arguments, which reach each rank exactly as given.

    Only a job with an image may leave it out.
    """
    name: field_types.Name | None = None
    gpus: field_types.Gpus | None = None
    """The gang's total, or a range like 2-8. By default, one rank's worth on each host."""
    patience: field_types.Duration | None = None
    """With a range that starts at 0, how long to wait for a GPU before running without."""
    require: field_types.Conditions = []
    """What every device or its agent must have, such as memory>=40GiB."""
    prefer: field_types.Conditions = []
    """Conditions to meet if that does not delay the job, the most important first."""
    mix_vendors: bool = False
    """The gang may have GPUs of several vendors."""
    visible: Literal["gang", "rank", "all"] = "gang"
    """The devices that a rank sees: the gang's on its host, its own, or all."""
    gpus_per_rank: field_types.Positive | None = None
    hosts: field_types.Positive | None = None
    """Exactly this many hosts. By default, the fewest that could hold the gang."""
    gpus_per_host: field_types.Positive | None = None
    """Exactly this many GPUs on each host."""
    per_host: bool = False
    """Start one process on each host, for launchers such as torchrun."""
    script: bool = False
    """Run the command once, on the gang's first host. It starts ranks with `gangline step`."""
    port: field_types.PortNames = []
    """Names of ports to reserve on each host. Ranks find each in GANGLINE_PORT_<NAME>."""
    interactive: Literal["input", "terminal"] | None = None
    """Rank 0 waits for a client to attach, as `run -i` and `run -it` do."""
    launcher: Literal["tensorflow", "jax"] | None = None
    """Also set what this framework needs to find its peers."""
    sweep: field_types.Sweep = {}
    """Make a gang for each combination of these values, which fill {NAME} in other fields."""
    max_parallel: field_types.Positive | None = None
    """How many members of the sweep may be queued or running at a time."""
    after: field_types.JobIds = []
    """Start once these jobs or sweeps have succeeded. If one does not, this job is cancelled."""
    cpus_per_rank: Annotated[float, Field(ge=0.01, le=65536)] | None = None
    memory_per_rank: field_types.MemorySize | None = None
    retries: field_types.Retries = 0
    """How many times to start again after the job's own failure."""
    no_requeue: bool = False
    """Fail instead of starting again after a fault of the cluster."""
    priority: field_types.Priority = 0
    """Higher goes first. Above 0 is for admins."""
    preemptible: bool = False
    """The job may be stopped and requeued. In return it may run on GPUs held for other jobs."""
    time_limit: field_types.TimeLimit | None = None
    """The longest that each attempt may run."""
    stall_timeout: field_types.TimeoutOrZero | None = None
    """Fail an attempt once no rank has printed for this long. 0s turns off the site's default."""
    grace: field_types.Duration = DEFAULT_GRACE
    """The time between SIGTERM and SIGKILL when the job is stopped."""
    signal: field_types.WarningSignal | None = None
    """Like USR1@5m: send the ranks this signal that long before the time limit."""
    output: field_types.OutputPattern | None = None
    """Also append each rank's output to this file on its host."""
    directory: field_types.AbsolutePath | None = None
    """Where ranks start. Clients send their own working directory."""
    upload: field_types.AbsolutePath | None = None
    """A folder to send to every host, except what .gitignore names. Ranks start in the copy."""
    upload_id: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The id that POST /v1/uploads returned for the `upload` folder. Clients fill it in."""
    image: field_types.Image | None = None
    """A container image: its name in a registry, docker-archive:PATH or oci-archive:PATH."""
    image_digest: Annotated[str, Field(pattern=f"^{DIGEST}$")] | None = None
    """Exactly which image. Clients fill it in for an archive, and the server for a tag."""
    image_login: ImageLogin | None = Field(default=None, exclude=True, repr=False)
    """The submitter's login for the registry, which clients fill in. It is never sent back."""
    mount: field_types.Mounts = []
    """Folders of the host to show in the image, each as SRC[:DST][:ro]."""
    env: field_types.Env = {}
    secret: field_types.SecretNames = []
    """Variables to take from the submitter's environment, which no route shows."""
    secret_values: field_types.SecretValues = Field(default={}, exclude=True, repr=False)
    """The value of each name in `secret`, which clients fill in. It is never sent back."""
    clean_env: bool = False
    """Start from the agent's bare environment, not the submitter's."""
    inherited_env: field_types.InheritedEnv | None = None
    """The submitter's environment, which clients fill in."""
    inherited_umask: Annotated[int, Field(ge=0, le=0o777)] | None = None
    """The submitter's umask, which clients fill in."""
    inherited_limits: field_types.ResourceLimits = {}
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
