"""Who is to blame for an attempt's end, and what follows for the job."""

import itertools

from gangline.framework.core.jobs import Job
from gangline.framework.core.settings import Settings
from gangline.messages import Failure
from gangline.views import State

_CLOCK_SKEW_S = 1


def blame(first: Failure | None, later: Failure) -> Failure:
    """The first failure heard of, unless a later one explains it."""
    if first is None:
        return later
    if first.fault == "job" and later.fault == "cluster":
        # A rank whose peer's host is lost fails before Mesos says so. No such doubt attaches to
        # a job that failed without running.
        return first if first.rank is None else later
    if first.rank is not None and later.rank == first.rank:
        return later  # the same failure, now with the rank's last lines
    # Updates that waited for an absent scheduler arrive in any order.
    if first.at and later.at and later.at < first.at - _CLOCK_SKEW_S:
        return later
    return first


def outcome(job: Job, settings: Settings) -> tuple[State, str]:
    """The job's state now that its attempt is over, and the words for its timeline."""
    failure = job.attempt.failure
    if job.cancelling:
        return "cancelled", "cancelled"
    if failure is None:
        return "succeeded", "every rank exited with code 0"
    if failure.fault == "job":
        return "failed", failure.message
    unstarted = itertools.takewhile(lambda past: past.started_at is None, reversed(job.attempts))
    if len(list(unstarted)) >= settings.max_failed_starts:
        return "failed", f"could not start in {settings.max_failed_starts} tries; {failure.message}"
    if len(job.attempts) > settings.max_requeues:
        return "failed", f"gave up after {settings.max_requeues} requeues; {failure.message}"
    return "pending", f"requeued: {failure.message}"
