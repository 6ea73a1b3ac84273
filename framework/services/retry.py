"""Which jobs `gangline retry` starts again, and when it is refused."""

from collections.abc import Callable, Mapping

from gangline.errors import InvalidRequestError, NotFoundError
from gangline.framework.core.events import RetryRequested
from gangline.framework.core.state.jobs import Job
from gangline.framework.store.database import Store


def retry_request(job: Job, find: Callable[[int], Job]) -> RetryRequested:
    """`find` gives any job by its id. Raises InvalidRequestError."""
    if job.interactive:
        advice = f"`gangline run -it --like {job.id}`"
        raise InvalidRequestError(f"job {job.id} needs a client; to run it again, use {advice}")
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


def jobs_involved(store: Store, job_id: int) -> dict[int, Job]:
    """By id, the stored jobs that `retry_request` may ask for."""
    found = store.jobs([job_id])
    for job in tuple(found):
        found += store.jobs([job.member_of] if job.member_of else job.members)
    found += store.jobs({other for job in found for other in job.after})
    return {job.id: job for job in found}


def stored_or_pruned(stored: Mapping[int, Job], key: int, retried: int) -> Job:
    if key not in stored:
        raise NotFoundError(
            f"job {retried} cannot be retried, since job {key} has been pruned; submit it anew"
        )
    return stored[key]
