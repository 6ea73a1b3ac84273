"""The public Python API: submit jobs and follow them."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, Unpack

from gangline.client.api import Api
from gangline.client.output_text import output_text
from gangline.errors import InvalidRequestError
from gangline.protocol.api_types import State
from gangline.spec.paths import with_absolute_paths


class JobOptions(TypedDict, total=False):
    """The fields of a job file. Sizes and durations are text, like `16G` and `90m`."""

    name: str
    gpus: int | str
    gpus_per_rank: int
    hosts: int
    gpus_per_host: int
    per_host: bool
    script: bool
    port: Sequence[str]
    launcher: Literal["tensorflow", "jax"]
    sweep: Mapping[str, Sequence[str | float]]
    max_parallel: int
    after: "int | Job | Sequence[int | Job]"
    cpus_per_rank: float
    memory_per_rank: str
    require: Sequence[str]
    prefer: Sequence[str]
    patience: str
    visible: Literal["gang", "rank", "all"]
    retries: int
    no_requeue: bool
    mix_vendors: bool
    time_limit: str
    stall_timeout: str
    grace: str
    signal: str
    priority: int
    preemptible: bool
    output: str
    directory: str | os.PathLike[str]
    upload: str | os.PathLike[str]
    image: str
    mount: Sequence[str | os.PathLike[str]]
    env: Mapping[str, str]
    secret: Sequence[str]
    clean_env: bool


class Job:
    """A job, as returned by `Client.submit` or `Client.job`.

    Nothing is cached: each property and method sends a request to the server.
    """

    def __init__(self, api: Api, job_id: int) -> None:
        self._api = api
        self.id = job_id

    def __repr__(self) -> str:
        return f"<gangline.Job {self.id}>"

    @property
    def state(self) -> State:
        return self._api.status(self.id).state

    @property
    def exit_code(self) -> int | None:
        """The job's exit code, or None unless the job has succeeded or failed."""
        return self._api.status(self.id).exit_code

    @property
    def members(self) -> "list[Job]":
        """The jobs of a sweep, with the last swept variable varying fastest.

        The list is empty if this job is not a sweep.
        """
        return [Job(self._api, member) for member in self._api.status(self.id).members]

    def why(self) -> str:
        """One sentence that says what the job is waiting for, or how it ended."""
        return self._api.status(self.id).reason

    def wait(self, timeout_s: float | None = None) -> State:
        """Wait for the job to end and return its final state, even if it failed or was cancelled.

        Raises WaitTimeoutError after `timeout_s`. A timeout does not cancel the job.
        """
        return self._api.wait(self.id, math.inf if timeout_s is None else timeout_s).state

    def logs(self, *, rank: int | None = None, attempt: int | None = None) -> str:
        """The output that is stored so far, ordered by sweep member, then attempt, then rank.

        A line that begins `[gangline: ` marks each gap.
        """
        if members := self.members:
            return "".join(member.logs(rank=rank, attempt=attempt) for member in members)
        return output_text(self._api.logs(self.id, rank=rank, attempt=attempt))

    def cancel(self, *, force: bool = False) -> None:
        """Request cancellation and return at once. Use `wait` to know when the job has stopped.

        With `force`, the ranks get no grace period.
        """
        self._api.cancel(self.id, force)

    def requeue(self) -> None:
        """Stop a running job, or a sweep's running members, and queue it again in its old place."""
        self._api.requeue(self.id)

    def retry(self) -> None:
        """Run a failed or cancelled job again, or a sweep's failed members.

        The job's secrets are taken anew from this process's environment, and so is a Docker login.
        """
        self._api.retry(self.id)


class Client:
    """A connection to a Gangline server.

    Rejected requests, timeouts and lost connections raise subclasses of GanglineError.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """The defaults come from GANGLINE_URL and GANGLINE_TOKEN, or else from GANGLINE_HOME."""
        self._api = Api(url, token)

    def submit(
        self, command: Sequence[str | os.PathLike[str]] = (), **options: Unpack[JobOptions]
    ) -> Job:
        """Queue a job. By default it starts in this process's directory and environment.

        With an `image` it has the image's environment, and with no command it runs the image's own.
        """
        if isinstance(command, str) or not isinstance(command, Sequence):
            raise InvalidRequestError('the command must be a list, like ["python", "train.py"]')
        words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        fields = with_absolute_paths({**options, "command": words})
        for key, value in options.items():
            if isinstance(value, Mapping):
                fields[key] = {k: list(v) if isinstance(v, range) else v for k, v in value.items()}
        if after := options.get("after"):
            jobs = after if isinstance(after, list | tuple) else [after]
            fields["after"] = [job.id if isinstance(job, Job) else job for job in jobs]
        try:
            return Job(self._api, self._api.submit(fields).id)
        except TypeError as error:
            raise InvalidRequestError(
                f"a job's fields may contain only text and numbers: {error}"
            ) from None

    def job(self, job_id: int) -> Job:
        """Look up a job by id. Raises NotFoundError if there is no such job."""
        return Job(self._api, self._api.status(int(job_id)).id)
