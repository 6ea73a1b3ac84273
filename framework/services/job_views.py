"""A job's record as the API shows it."""

import time
from collections.abc import Iterator
from dataclasses import replace

from gangline.framework.core.explain.forecast import ExpectedStart
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state import port_layout
from gangline.framework.core.state.jobs import Attempt, Job, Task
from gangline.framework.core.state.public_words import public_failure, public_moments
from gangline.protocol.api_types import AttemptView, HostShare, JobView, Why
from gangline.protocol.executor_messages import DeviceUse, RankStatus
from gangline.units import counted, format_seconds, listed

_IDLE_S = 60
_UNHEARD_S = 60
_SILENT_S = 600
_MOST_NOTES = 8  # A limit is needed because each host of a large gang may add different notes.


def present(job: Job, core: Scheduler | None, sees_private: bool) -> JobView:
    """Build a job's view. For a finished job `core` may be None, and any thread may call this.

    `sees_private` is for the job's user and admins. Without it, the view quotes nothing of the
    job's command, paths, environment or output.
    """
    last = job.attempts[-1] if job.attempts else None
    unknown_names = core.requirement_warnings(job) if core and not job.finished else ()
    now = time.time()
    # Until it is up to date, old rank statuses are the scheduler's doing and not the executors'.
    hangs = _hang_warnings(job, now) if core and core.up_to_date else ()
    return JobView(
        id=job.id,
        name=name(job, sees_private=sees_private),
        user=job.user,
        state=job.state,
        gpus=gpus(job),
        priority=job.priority,
        preemptible=job.demand.preemptible,
        time_limit_s=job.demand.time_limit_s,
        submitted_at=job.submitted_at,
        started_at=last.started_at if last else None,
        ended_at=job.ended_at,
        exit_code=_exit_code(job),
        reason=reason(job, core, sees_private=sees_private),
        warnings=(*unknown_names, *hangs, *(_warnings(last) if last else ())),
        notes=_notes(job) if sees_private else (),
        attempts=tuple(_attempt(job, attempt, sees_private, now) for attempt in job.attempts),
        timeline=tuple(job.timeline) if sees_private else public_moments(job, job.timeline),
        after=job.after,
        members=tuple(job.members),
        member_of=job.member_of,
        script=job.demand.script,
    )


def name(job: Job, sees_private: bool) -> str:
    return job.name if sees_private else job.public_name or job.name


def gpus(job: Job) -> int:
    """Those that it got, or while it is pending, those that it asks for."""
    return job.attempt.gpus if job.attempts and job.state != "pending" else job.demand.gpus


def reason(job: Job, core: Scheduler | None, sees_private: bool) -> str:
    """Why the job is in its state. See `present` for `sees_private`."""
    latest = job.timeline[-1]
    shown = latest if sees_private else public_moments(job, [latest])[0]
    if job.finished or core is None:
        return shown.what
    if job.state == "pending" or job.sweep:
        # The latest moment is all that this sentence may quote of the job's failures.
        return core.why_pending(job).replace(latest.what, shown.what)
    attempt = job.attempt
    if failure := attempt.failure:
        return f"stopping: {(failure if sees_private else public_failure(failure)).message}"
    if job.stopping:
        return "stopping: cancelled" if job.cancelling else "stopping: its script has ended"
    if lost := next((task for task in attempt.live_tasks if task.unreachable_at), None):
        return f"waiting for {lost.hostname}, which is unreachable"
    if pulling := [task for task in attempt.tasks if _pull_progress(task)]:
        first = pulling[0]
        if len(pulling) == 1:
            return f"pulling its image on {first.hostname} ({first.pulling})"
        return f"pulling its image on {len(pulling)} hosts ({first.pulling} on {first.hostname})"
    where = attempt.tasks[0].hostname if len(attempt.tasks) == 1 else f"{len(attempt.tasks)} hosts"
    if attempt.script:
        return f"{job.state} its script, with {counted(attempt.gpus, 'GPU')} on {where}"
    ranks = sum(task.ranks for task in attempt.tasks)
    if not (exited := sum(map(_exited_ranks, attempt.tasks))):
        return f"{job.state} {counted(ranks, 'rank')} on {where}"
    return (
        f"{job.state} {ranks - exited} of {counted(ranks, 'rank')} on {where}; "
        f"{exited} {'has' if exited == 1 else 'have'} exited"
    )


def with_expected_start(why: Why, start: ExpectedStart | None) -> Why:
    """A start that time limits make sure of is in the reason already."""
    if start is None:
        return why
    words = why.reason
    if start.is_guess and (left_s := start.at - time.time()) >= 1:
        words += f"; expected to start in about {format_seconds(left_s)}, which is a guess"
    return replace(why, reason=words, expected_start_at=start.at, start_is_guess=start.is_guess)


def _pull_progress(task: Task) -> str | None:
    return task.pulling if task.phase == "launched" else None


def _named_ports(job: Job, task: Task, ranks: range) -> dict[str, int]:
    if not job.demand.port_names:
        return {}
    return port_layout.of_task(job.demand, task, first_host=ranks.start == 0).named


def _exited_ranks(task: Task) -> int:
    if task.phase == "ended":
        return task.ranks
    return sum(each.exit_code is not None for each in task.rank_statuses)


def live_use(task: Task, now: float) -> tuple[DeviceUse, ...]:
    """Nothing if its executor has fallen silent, since old readings would pass for current ones."""
    return task.use if _age_s(task, now) <= _UNHEARD_S and not task.unreachable_at else ()


def silent_hosts(job: Job, now: float) -> dict[str, str]:
    """By host, why what the last attempt's ranks there last reported no longer holds."""

    def why(task: Task) -> str | None:
        if task.phase == "ended":
            return "ended"
        if task.unreachable_at:
            return "unreachable"
        return "not heard from" if _age_s(task, now) > _UNHEARD_S else None

    tasks = job.attempt.tasks if job.attempts else []
    return {task.hostname: words for task in tasks if (words := why(task))}


def _hang_warnings(job: Job, now: float) -> Iterator[str]:
    if job.state != "running" or job.sweep or job.stopping:
        return
    tasks = job.attempt.command_tasks
    unheard = [t for t in tasks if t.phase == "running" and _age_s(t, now) > _UNHEARD_S]
    if unheard:
        hosts = listed([task.hostname for task in unheard])
        least = format_seconds(min(_age_s(task, now) for task in unheard))
        yield f"the executor on {hosts} has not answered for {least}; its ranks' state is unknown"
    elif not (job.stall_timeout_s or job.interactive) and all(task.rank_statuses for task in tasks):
        silent_s = min(r.silent_s + _age_s(task, now) for task in tasks for r in task.rank_statuses)
        if silent_s >= _SILENT_S:
            yield (
                f"no rank has printed for {format_seconds(silent_s)}; "
                f"`gangline stacks {job.id}` shows where each one is"
            )


def _age_s(task: Task, now: float) -> float:
    """How old its rank statuses are."""
    return 0 if task.heard_at is None else max(0, now - task.heard_at)


def _rank_statuses(task: Task, now: float) -> tuple[RankStatus, ...]:
    if task.phase == "ended":
        # If the task was lost, its last report still has ranks that are running.
        return tuple(each for each in task.rank_statuses if each.exit_code is not None)
    age_s = _age_s(task, now)
    return tuple(replace(each, silent_s=each.silent_s + age_s) for each in task.rank_statuses)


def _warnings(attempt: Attempt) -> Iterator[str]:
    for task in attempt.tasks:
        for use in task.use:
            device = f"rank {use.rank}'s {use.device_id} on {task.hostname}"
            if use.idle_s >= _IDLE_S:
                yield f"{device} has been idle for {format_seconds(use.idle_s)}"
            for pid in use.foreign_pids:
                yield f"{device} is also used by process {pid}, which is not this job's"
            for xid in use.xids:
                yield f"{device} reported Xid {xid}"


def _notes(job: Job) -> tuple[str, ...]:
    tasks = (task for attempt in job.attempts for task in attempt.tasks)
    return tuple(dict.fromkeys(note for task in tasks for note in task.notes))[:_MOST_NOTES]


def _exit_code(job: Job) -> int | None:
    if job.state == "failed":
        failure = job.attempt.failure if job.current_attempts else None
        return (failure.exit_code if failure else None) or 1
    return 0 if job.state == "succeeded" else None


def _attempt(job: Job, attempt: Attempt, sees_private: bool, now: float) -> AttemptView:
    failure = attempt.failure
    if failure and not sees_private:
        failure = public_failure(failure)
    if failure and attempt.excused:
        failure = replace(failure, fault="cluster")
    hosts = (
        HostShare(
            host=task.hostname,
            ranks=tuple(ranks),
            gpus=task.resources.gpus,
            cpus=task.resources.millicpus / 1000,
            memory_mib=task.resources.memory_mib,
            devices=task.device_ids,
            use=task.use,
            rank_statuses=_rank_statuses(task, now),
            pulling=_pull_progress(task),
            ports=_named_ports(job, task, ranks) if sees_private else {},
        )
        for task, ranks in attempt.ranks_by_task()
    )
    return AttemptView(
        number=attempt.number,
        launched_at=attempt.launched_at,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        hosts=tuple(hosts),
        failure=failure,
        stacks=attempt.stacks if sees_private else None,
    )
