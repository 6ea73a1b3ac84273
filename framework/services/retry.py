"""Which jobs `gangline retry` starts again, and when it is refused."""

from collections.abc import Callable

from gangline.errors import InvalidRequestError
from gangline.framework.core.events import RetryRequested
from gangline.framework.core.state.jobs import Job


def retry_request(job: Job, find: Callable[[int], Job]) -> RetryRequested:
    """`find` gives any job by its id. Raises InvalidRequestError."""
    members = []
    # Cancelled members are retried only if the whole sweep was cancelled. Otherwise the user
    # cancelled them individually, and does not want them.
    if job.sweep:
        again = ("failed", "cancelled") if job.state == "cancelled" else ("failed",)
        members = [member for member in map(find, job.members) if member.state in again]
        if not members:
            raise InvalidRequestError(f"no member of sweep {job.id} has failed")
    elif job.state not in ("failed", "cancelled"):
        now = "has succeeded" if job.finished else f"is {job.state}"
        raise InvalidRequestError(f"job {job.id} {now}; only a failure can be retried")
    elif job.member_of:
        job, members = find(job.member_of), [job]
    if job.cancelling and not job.finished:
        raise InvalidRequestError(f"sweep {job.id} is being cancelled; wait for it first")
    ended = {other.id: other.state for other in map(find, job.after) if other.finished}
    for other, state in ended.items():
        if state != "succeeded":
            raise InvalidRequestError(f"job {job.id} comes after job {other}; retry that first")
    return RetryRequested(job, members, ended)
