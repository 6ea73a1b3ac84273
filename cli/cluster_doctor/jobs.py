"""Run the doctor's jobs and collect their results, in bounded time and leaving no job behind."""

import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gangline.cli.render.stderr import say
from gangline.cli.signals import STOP_SIGNALS
from gangline.client.api import Api
from gangline.discovery.doctor import Finding
from gangline.errors import GanglineError, InvalidRequestError
from gangline.executor.checks import Result
from gangline.protocol import codec
from gangline.protocol.api_types import FINAL_STATES, JobView
from gangline.units import format_seconds

_POLL_S = 0.25
_READERS = 16
_TOO_OLD = 86
_SCRIPT = (
    f'[ -n "$GANGLINE_PYTHON" ] || exit {_TOO_OLD}; '
    'exec "$GANGLINE_PYTHON" -P -m gangline.executor.checks "$@"'
)
_EVERY_JOB = {
    "name": "gangline doctor",
    # Last in the queue, and the first to make way.
    "priority": -1000,
    "preemptible": True,
    "grace": "1s",
    # Nothing of this machine may decide the result.
    "directory": "/",
    "clean_env": True,
    "inherited_limits": {},
}


@dataclass
class Check:
    """One job of `gangline.executor.checks`. `run_checks` fills in the fields with defaults."""

    hosts: Sequence[str]
    flags: Sequence[str]
    fields: Mapping[str, object]
    job: JobView | None = None
    results: list[tuple[int, Result]] = field(default_factory=list)
    """Each with the rank that printed it."""
    failure: Finding | None = None
    """Why the results are incomplete."""


def host_requirement(names: Sequence[str]) -> str:
    return f"host={','.join(names)}"


def run_checks(api: Api, checks: Sequence[Check], timeout_s: float) -> None:
    try:
        for check in checks:
            _submit(api, check, timeout_s)
        _wait(api, checks, timeout_s)
    finally:
        _cancel(api, [c.job.id for c in checks if c.job and not _is_settled(c.job)])
    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(lambda check: _collect(api, check), checks))


def _submit(api: Api, check: Check, timeout_s: float) -> None:
    fields = {
        **_EVERY_JOB,
        "command": ["/bin/sh", "-c", _SCRIPT, "doctor", *check.flags],
        "time_limit": f"{max(1, timeout_s):.0f}s",
        "require": [host_requirement(check.hosts)],
        **check.fields,
    }
    try:
        with _uninterrupted():  # Or we could not cancel a job whose id was still on its way.
            check.job = api.submit(fields)
    except InvalidRequestError as error:
        cure = "raise that limit in limits.yaml, or for a time limit give a shorter --timeout"
        check.failure = Finding("problem", f"the job was refused: {error}", cure)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _wait(api: Api, checks: Sequence[Check], timeout_s: float) -> None:
    """Give up once no job has moved on for `timeout_s`, since limits can make them take turns."""
    waiting = list(checks)
    deadline = time.monotonic() + timeout_s
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        for check in waiting.copy():
            before = check.job
            if before is None or _is_settled(before):
                waiting.remove(check)
                continue
            job = api.status(before.id)
            if _is_settled(job) and job.state not in FINAL_STATES:
                api.cancel(job.id)  # It would be requeued.
            check.job = job
            if job.state != before.state:
                deadline = time.monotonic() + timeout_s
    for check in waiting:
        if check.job and not _is_settled(check.job):
            check.failure = _overdue(check.job, timeout_s)


def _is_settled(job: JobView) -> bool:
    """Only a job's first attempt counts."""
    return job.state in FINAL_STATES or any(attempt.failure for attempt in job.attempts)


def _cancel(api: Api, ids: list[int]) -> None:
    try:
        while ids:
            api.cancel(ids[-1])  # The newest first, or it might start in an older one's place.
            ids.pop()
    except GanglineError as error:
        say(f"{error}; later, run `gangline cancel {' '.join(map(str, ids))}`")


def _collect(api: Api, check: Check) -> None:
    if (job := check.job) is None:
        return
    check.failure = check.failure or _why_failed(job)
    output: dict[int, bytes] = {}
    for chunk in filter(None, api.logs(job.id, attempt=1) if job.attempts else ()):
        output[chunk.rank] = output.get(chunk.rank, b"") + chunk.data
        if chunk.problem and not check.failure:
            cure = "let the scheduler reach the agent's port, with a credential that it accepts"
            check.failure = Finding("problem", chunk.problem, cure)
    for rank, text in sorted(output.items()):
        for line in text.splitlines():
            with suppress(ValueError):  # Python and libraries print warnings too.
                check.results.append((rank, codec.decode(line, Result)))
    if not (check.results or check.failure):
        what = f"job {job.id} succeeded, but its output did not arrive"
        check.failure = Finding("problem", what, "check that the agent's disk is not full")


def _overdue(job: JobView, timeout_s: float) -> Finding:
    verb = "finish" if job.state == "running" else "start"
    return Finding(
        "problem",
        f"job {job.id} did not {verb} in {format_seconds(timeout_s)}: {job.reason}",
        "look in `dmesg` and the agent's log for what hangs, and check that Mesos offers the host "
        "to Gangline's role; if it is only slow, give a longer --timeout",
    )


def _why_failed(job: JobView) -> Finding | None:
    failure = job.attempts[0].failure if job.attempts else None
    if job.state == "succeeded" and not failure:
        return None
    if failure is None or failure.fault == "preemption":
        why = failure.message if failure else "cancelled"
        return Finding("warning", f"not fully checked: job {job.id} was {why}", "run this again")
    if failure.exit_code == _TOO_OLD:
        return Finding("problem", "its Gangline is too old to run the checks", "upgrade it")
    if failure.exit_code == 124 and job.time_limit_s:
        cure = "look in `dmesg` for a driver that hangs; if it is slow, give a longer --timeout"
        what = f"job {job.id} did not finish in {format_seconds(job.time_limit_s)}"
        return Finding("problem", what, cure)
    said = [line for line in failure.last_lines if not line.startswith("{")][-1:]
    return Finding(
        "problem",
        ": ".join([f"job {job.id} failed", failure.message, *said]),
        f"see `gangline logs {job.id}`, and the executor's stderr in the agent's sandbox",
    )
