"""Connect to the server and follow a job. `run` uses this, so it must not load Typer."""

import sys
from collections.abc import Iterator

from gangline.cli.render.stderr import plain, say, say_retrying
from gangline.client.api import Api
from gangline.protocol.api_types import JobView


def connect(url: str | None = None, token: str | None = None) -> Api:
    api = Api(url, token)
    api.on_outage = say_retrying
    return api


def each_gang(api: Api, job: JobView, raw: bool) -> Iterator[JobView]:
    """Yield the job itself or, for a sweep, each member after printing a heading for it."""
    if not job.members:
        yield job
    for member in (next(api.watch(key)) for key in job.members):  # `watch` survives a restart.
        heading = plain(f"==> job {member.id}: {member.name} <==")
        print(heading, file=sys.stderr if raw else sys.stdout, flush=True)
        yield member


def exit_code_for(job: JobView) -> int:
    """0 if the job succeeded. Otherwise print why not, and return the job's exit code or 1."""
    if job.state != "succeeded":
        say(f"job {job.id} {job.state}" + (f": {job.reason}" if job.reason != job.state else ""))
    return 1 if job.exit_code is None else job.exit_code
