"""What `gangline run` does once it has a job."""

import contextlib
import math
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gangline.cli.following import connect, each_gang, exit_code_for
from gangline.cli.local_devices import NO_DEVICES, this_machine
from gangline.cli.render.rank_output import print_output
from gangline.cli.render.stderr import say, upload_progress
from gangline.client.api import Api
from gangline.client.connection import ConnectionLostError
from gangline.errors import GanglineError, InvalidRequestError, NotConfiguredError
from gangline.home import home
from gangline.protocol.api_types import JobView, LogChunk

_QUIET_S = 1  # A wait shorter than this is not reported to the user.
_PULL_EVERY_S = 5


def run(fields: dict[str, Any], cpu_devices: int | None, raw: bool) -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # even if it was being ignored
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if fields.get("interactive"):
        from gangline.cli.interactive.sessions import leave_on_signals

        leave_on_signals()
    try:
        api = connect()
    except NotConfiguredError:
        return _run_here(fields, cpu_devices, raw)
    if cpu_devices:
        say(f"--cpu-devices has no effect, since the job goes to {api.connection.url}")
    try:
        job = api.submit(fields, upload_progress)
    except ConnectionLostError as error:
        advice = f"start it, or to run on this machine unset GANGLINE_URL and remove {home()}/url"
        raise ConnectionLostError(f"{error}; {advice}") from error
    return _follow(api, job, raw, fields.get("interactive"))


def _run_here(fields: dict[str, Any], cpu_devices: int | None, raw: bool) -> int:
    from gangline.executor.images.host_check import image_problem
    from gangline.framework.server import ServerSettings, serving
    from gangline.spec.model import parse_spec

    spec = parse_spec(fields)
    machine = this_machine(cpu_devices)
    if spec.gpu_range[0] and not machine.inventory.devices:
        raise GanglineError(f"no server is configured, and {NO_DEVICES}")
    if spec.image and (problem := image_problem()):
        raise GanglineError(
            f"no server is configured, and this machine cannot run images: {problem}"
        )
    say("no server is configured, so running on this machine's devices")
    with (
        tempfile.TemporaryDirectory(prefix="gangline-") as folder,
        serving(ServerSettings(home=Path(folder), cluster=machine)) as server,
    ):
        api = connect(server.url, server.token)
        job = api.submit(fields, upload_progress)
        reason = api.status(job.members[0]).reason if job.members else job.reason
        does_without = spec.gpu_range[0] == 0 < spec.gpu_range[1]
        if "cannot fit" in reason and not does_without:  # No host will ever join.
            raise InvalidRequestError(f"the job {reason}")
        return _follow(api, job, raw, fields.get("interactive"))


def _follow(api: Api, job: JobView, raw: bool, interactive: str | None) -> int:
    try:
        say(f"submitted job {job.id}")
        for warning in job.warnings:
            say(f"warning: {warning}")
        told: set[str] = set()
        for gang in each_gang(api, job, raw):
            if interactive:
                _attach(api, gang, interactive == "terminal", raw)
            else:
                print_output(_with_progress(api, gang, told), raw or gang.script)
            _tell_notes(api.wait(gang.id), told)
        return exit_code_for(api.wait(job.id))
    except (KeyboardInterrupt, BrokenPipeError):
        api.cancel(job.id)
        say(f"cancelling job {job.id}")
        # A second Ctrl-C stops the waiting. The job has already been cancelled.
        with contextlib.suppress(KeyboardInterrupt):
            api.wait(job.id)
        return 130


def _attach(api: Api, job: JobView, terminal: bool, raw: bool) -> None:
    from gangline.cli.interactive.sessions import attach

    progress = _Progress()
    for status in api.watch(job.id):
        if status.state == "running":
            return attach(api, status, terminal, raw)
        if progress.due():
            progress.tell(status)
    return print_output(api.logs(job.id), raw or job.script)  # It ended before we could attach.


def _with_progress(api: Api, job: JobView, told: set[str]) -> Iterator[LogChunk | None]:
    """Yield the job's output. Between chunks, print its notes and why it is waiting."""
    progress = _Progress()
    for chunk in api.logs(job.id, follow=True):
        yield chunk
        if chunk is None and progress.due():
            # Keep the last status during an outage. The next poll tries again.
            with contextlib.suppress(ConnectionLostError):
                job = api.status(job.id)
            progress.tell(job)
            _tell_notes(job, told)


class _Progress:
    """Says why a job is not running yet, whenever that changes."""

    def __init__(self) -> None:
        self._looked_at, self._pull_said_at = time.monotonic(), -math.inf
        self._said: str | None = None

    def due(self) -> bool:
        if is_due := time.monotonic() - self._looked_at > _QUIET_S:
            self._looked_at = time.monotonic()
        return is_due

    def tell(self, job: JobView) -> None:
        if job.reason == self._said:
            return
        if job.state == "pending":
            say(f"job {job.id} {job.reason}")
            self._said = job.reason
        elif _is_pulling(job) and self._looked_at > self._pull_said_at + _PULL_EVERY_S:
            say(f"job {job.id} is {job.reason}")
            self._said, self._pull_said_at = job.reason, self._looked_at


def _is_pulling(job: JobView) -> bool:
    return job.state == "starting" and any(share.pulling for share in job.attempts[-1].hosts)


def _tell_notes(job: JobView, told: set[str]) -> None:
    for note in job.notes:
        if note not in told:
            told.add(note)
            say(f"note: {note}")
