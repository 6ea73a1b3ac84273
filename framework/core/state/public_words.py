"""What other users, and the server's log, are told of a job's failures.

An executor's or Mesos's message may quote the job's command and paths. Every such message enters a
job's record through `Attempts._fail`, which puts "on HOST: " before it, as all earlier releases
did. Nothing after that mark is passed on: a sentence is built from the failure's facts instead.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from gangline.framework.core.state.jobs import Job
from gangline.protocol.api_types import Moment
from gangline.protocol.executor_messages import Failure
from gangline.units import listed

NOT_REQUEUED = "; not requeued, as asked"
"""The only words of the scheduler's that ever follow a failure's message."""

_MARK = re.compile(r"\bon .+?: ")
_PROCESS_NAME = re.compile(r"(?<=\d \().{0,64}?, (?=[^\s,]+\) (uses|and))")
_BY_EXIT_CODE = {126: "its program could not be run", 127: "its program was not found"}
# A message that begins with one of these is shown as those words alone.
_KNOWN_BEGINNINGS = (
    "unreachable",
    "ran out of memory",
    "the executor died",
    "the task was killed",
    "there is no user",
    "its agent was drained",
    "its executor did not start the ranks",
    "its executor has sent nothing",
    "its task did not stop",
    "the image could not be pulled",
    "the disk of the image cache is full",
    "Apptainer cannot build a container",
    "its client",
    "its SSH server died",
    "its Gangline is older than the scheduler's",
)


def public_cause(failure: Failure) -> str:
    """What went wrong on a host, without the host's name."""
    if failure.broken_devices:
        return f"{listed(failure.broken_devices)} failed"
    if failure.filled_devices:
        return f"another process has filled {listed(list(failure.filled_devices))}"
    if failure.rank is not None:
        return f"rank {failure.rank} exited with code {failure.exit_code}"
    if failure.exit_code in _BY_EXIT_CODE:
        return _BY_EXIT_CODE[failure.exit_code]
    mark = _MARK.match(failure.message)
    said = failure.message[mark.end() :] if mark else failure.message
    if known := next(filter(said.startswith, _KNOWN_BEGINNINGS), None):
        return known
    if failure.fault == "cluster":
        return "a fault of the cluster"
    return "went over a limit of its container" if failure.exit_code == 137 else "could not start"


def public_failure(failure: Failure) -> Failure:
    mark = _MARK.match(failure.message)
    return Failure(
        fault=failure.fault,
        message=mark[0] + public_cause(failure) if mark else failure.message,
        rank=failure.rank,
        exit_code=failure.exit_code,
        at=failure.at,
        broken_devices=failure.broken_devices,
        filled_devices=without_process_names(failure).filled_devices,
        could_not_start=failure.could_not_start,
    )


def without_process_names(failure: Failure) -> Failure:
    """An older executor names the process that has filled a GPU, which may be another job's."""
    if not failure.filled_devices:
        return failure
    filled = {key: _PROCESS_NAME.sub("", who) for key, who in failure.filled_devices.items()}
    return replace(failure, message=_PROCESS_NAME.sub("", failure.message), filled_devices=filled)


def public_moments(job: Job, moments: Sequence[Moment]) -> tuple[Moment, ...]:
    """Reword some of the moments of the job's timeline."""
    failures = {each.failure.message: each.failure for each in job.attempts if each.failure}

    def reword(moment: Moment) -> Moment:
        if not (mark := _MARK.search(moment.what)):
            return moment
        ending = NOT_REQUEUED if moment.what.endswith(NOT_REQUEUED) else ""
        failure = failures.get(moment.what[mark.start() :].removesuffix(ending))
        cause = public_cause(failure) if failure else "failed"
        return Moment(moment.at, moment.what[: mark.end()] + cause + ending)

    return tuple(reword(moment) if ": " in moment.what else moment for moment in moments)
