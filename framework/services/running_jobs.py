"""When `requeue`, `exec` and `stacks`, which act on running jobs, are refused."""

from gangline.errors import InvalidRequestError
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job, Task


def check_requeue(job: Job, core: Scheduler) -> None:
    if job.finished:
        advice = "submit --like" if job.state == "succeeded" else "retry"
        raise InvalidRequestError(
            f"job {job.id} has already ended; to run it again, use `gangline {advice} {job.id}`"
        )
    if job.interactive:
        raise InvalidRequestError(f"job {job.id} is interactive, so cannot start again")
    if job.no_requeue:
        raise InvalidRequestError(
            f"job {job.id} was submitted with --no-requeue; to start it again anyway, "
            "cancel it and retry it"
        )
    if job.sweep:
        members = filter(None, map(core.unfinished_job, job.members))
        if all(member.state == "pending" or member.stopping for member in members):
            raise InvalidRequestError(f"no member of sweep {job.id} is running")
    elif job.state == "pending":
        raise InvalidRequestError(f"job {job.id} is already in the queue")
    elif job.stopping:
        raise InvalidRequestError(f"job {job.id} is already stopping")


def check_running(job: Job, advice: str = "") -> None:
    if job.sweep:
        raise InvalidRequestError(f"job {job.id} is a sweep; name one of its members")
    if job.state != "running" or job.stopping:
        state = "stopping" if job.state == "running" else job.state
        raise InvalidRequestError(f"job {job.id} is not running; its state is {state}{advice}")


def running_task(job: Job, rank: int) -> Task:
    check_running(job)
    for task, ranks in job.attempt.ranks_by_task():
        if rank < ranks.stop:
            return task
    raise InvalidRequestError(f"job {job.id} has no rank {rank}; its last is {ranks.stop - 1}")


def check_stacks(job: Job) -> None:
    kept = f". `gangline status {job.id}` shows the stacks from when it stalled"
    check_running(job, kept if any(attempt.stacks for attempt in job.attempts) else "")
