"""Who is to blame for an attempt's end, and what follows for the job."""

import itertools
from dataclasses import dataclass

from gangline.framework.core.state.backoff import backoff_s
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.public_words import NOT_REQUEUED
from gangline.framework.core.state.settings import Settings
from gangline.protocol.api_types import State
from gangline.protocol.executor_messages import Failure
from gangline.units import format_seconds

_CLOCK_SKEW_S = 1
_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 2, 300
_FIRST_RETURN_S = 10  # before a job goes back to a host on which it could not start
_FILLED_GPUS_WITHOUT_PAUSE = 8


@dataclass(frozen=True)
class Outcome:
    state: State
    why: str
    backoff_s: float = 0


def blame(first: Failure | None, later: Failure) -> Failure:
    """The cause of an attempt's end: the failure reported first, unless a later one caused it."""
    if first is None:
        return later
    if first.rank is None:
        return first
    # When a host is lost or out of memory, the other ranks fail before Mesos reports that.
    # And a rank's failure is reported twice, the second time with its last lines.
    if later.rank is None or later.rank == first.rank:
        return later
    # Updates that waited for an absent scheduler arrive in any order.
    if first.at and later.at and later.at < first.at - _CLOCK_SKEW_S:
        return later
    return first


def may_try_other_hosts(job: Job, settings: Settings) -> bool:
    """Whether its last attempt could not start, and that may yet prove to be its host's fault."""
    failure = job.attempt.failure
    return (
        bool(failure and failure.could_not_start and not job.cancelling)
        and len(job.failed_starts) <= settings.max_requeues
        and _returns(job) < settings.max_failed_starts
    )


def outcome(job: Job, settings: Settings) -> Outcome:
    """What becomes of a job whose attempt is over."""
    failure = job.attempt.failure
    if job.cancelling:
        return Outcome("cancelled", "cancelled")
    if failure is None:
        return Outcome("succeeded", "every rank exited with code 0")
    if failure.fault == "preemption":
        return Outcome("pending", failure.message)
    if job.attempt.withdrawn:
        # Nothing else is placed while we wait for its offers, so do not try again too soon.
        pause_s = _backoff_s(sum(attempt.withdrawn for attempt in job.current_attempts))
        return Outcome("pending", f"requeued: {failure.message}", pause_s)
    if job.attempt.excused:
        return Outcome("pending", f"requeued: {failure.message}", _pause_when_excused_s(job))
    counted = [a for a in job.current_attempts if not (a.withdrawn or a.excused)]
    alike = sum(bool(a.failure and a.failure.fault == failure.fault) for a in counted)
    if failure.fault == "job":
        if alike > job.retries:
            return Outcome("failed", failure.message)
        pause_s = _backoff_s(alike)
        words = f"retry {alike} of {job.retries} in {format_seconds(pause_s)}: {failure.message}"
        return Outcome("pending", words, pause_s)
    if job.no_requeue and job.attempt.released:
        return Outcome("failed", failure.message + NOT_REQUEUED)
    unstarted = itertools.takewhile(lambda past: past.started_at is None, reversed(counted))
    if len(list(unstarted)) >= settings.max_failed_starts:
        tries = settings.max_failed_starts
        return Outcome("failed", f"could not start in {tries} tries; {failure.message}")
    if alike > settings.max_requeues:
        return Outcome(
            "failed", f"gave up after {settings.max_requeues} requeues; {failure.message}"
        )
    return Outcome("pending", f"requeued: {failure.message}")


def _pause_when_excused_s(job: Job) -> float:
    """Zero while the job has somewhere new to go."""
    if job.attempt.failure and job.attempt.failure.could_not_start:
        repeats = _returns(job)
    else:
        in_a_row = itertools.takewhile(lambda past: past.excused, reversed(job.current_attempts))
        repeats = len(list(in_a_row)) - _FILLED_GPUS_WITHOUT_PAUSE
    return backoff_s(repeats - 1, _FIRST_RETURN_S, _LONGEST_BACKOFF_S) if repeats > 0 else 0


def _returns(job: Job) -> int:
    """How often it went back to a host on which it could not start, and failed there again."""
    known: set[str] = set()
    returns = 0
    for attempt in job.failed_starts:
        returns += known.issuperset(attempt.failed_on)
        known.update(attempt.failed_on)
    return returns


def _backoff_s(failures: int) -> float:
    return backoff_s(failures - 1, _FIRST_BACKOFF_S, _LONGEST_BACKOFF_S)
