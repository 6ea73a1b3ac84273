"""From what a user submits to what the core schedules and what an executor runs."""

import os
from dataclasses import replace

from gangline import sweeps
from gangline.errors import InvalidRequestError
from gangline.framework.backends.base import Order
from gangline.framework.core.actions import Assignment
from gangline.framework.core.demand import Demand
from gangline.framework.core.jobs import Attempt, Job, Sweep
from gangline.framework.core.settings import Limits
from gangline.messages import Launch
from gangline.spec import JobSpec, parse_signal
from gangline.units import format_seconds, parse_seconds
from gangline.views import Moment


def within_limits(spec: JobSpec, user: str, limits: Limits) -> JobSpec:
    """The job with the default time limit, unless it asks for what it could never have."""
    if spec.gpu_range[0] > limits.gpus_for(user):
        raise InvalidRequestError(
            f"the job needs {spec.gpu_range[0]} GPUs, and {user} may use {limits.gpus_for(user)}"
        )
    if spec.time_limit:
        check_time_limit(parse_seconds(spec.time_limit), limits)
    elif default_s := limits.default_time_limit_s or limits.max_time_limit_s:
        spec = spec.model_copy(update={"time_limit": f"{default_s:.0f}s"})
    if spec.signal:
        if not spec.time_limit:
            raise InvalidRequestError("signal warns of the time limit, so it needs a time_limit")
        if parse_signal(spec.signal)[1] >= parse_seconds(spec.time_limit):
            raise InvalidRequestError(
                f"signal: {spec.signal} would come before the start of a job whose time limit is "
                f"{spec.time_limit}; give a shorter time after the @"
            )
    return spec


def check_time_limit(limit_s: float, limits: Limits) -> None:
    if limits.max_time_limit_s and limit_s > limits.max_time_limit_s:
        most = format_seconds(limits.max_time_limit_s)
        raise InvalidRequestError(f"time_limit: this cluster allows at most {most}")


def new_job(job_id: int, spec: JobSpec, user: str, now: float) -> Job:
    size = sweeps.size(spec.sweep)
    return Job(
        id=job_id,
        user=user,
        name=spec.name or _default_name(spec.command),
        demand=_demand(spec),
        submitted_at=now,
        priority=spec.priority,
        retries=spec.retries,
        no_requeue=spec.no_requeue,
        timeline=[Moment(now, "submitted")],
        after=tuple(dict.fromkeys(spec.after)),
        gated=bool(spec.after),
        sweep=Sweep(size=size, max_parallel=spec.max_parallel) if spec.sweep else None,
    )


def members(parent: Job, spec: JobSpec) -> list[Job]:
    """Of a sweep that has been given its id. They share its spec."""

    def member(job_id: int) -> Job:
        values = sweeps.combination(spec.sweep, job_id - parent.members.start)
        return replace(
            parent,
            id=job_id,
            name=_printable(sweeps.member_name(parent.name, values)),
            attempts=[],
            timeline=list(parent.timeline),
            after=(),
            sweep=None,
            member_of=parent.id,
            gated=True,
        )

    return list(map(member, parent.members))


def members_spec(spec: JobSpec, place: int) -> JobSpec:
    values = sweeps.combination(spec.sweep, place)
    filled = {
        "command": [sweeps.fill(word, values) for word in spec.command],
        "env": {name: sweeps.fill(value, values) for name, value in spec.env.items()},
        "name": spec.name and _printable(sweeps.fill(spec.name, values))[:200],
        "output": spec.output and sweeps.fill_output(spec.output, values),
    }
    return spec.model_copy(update=filled | {"sweep": {}, "max_parallel": None})


def order(assignment: Assignment, spec: JobSpec) -> Order:
    job, attempt, task = assignment.job, assignment.attempt, assignment.task
    warning_signal, warning_lead_s = parse_signal(spec.signal) if spec.signal else (None, 0)
    launch = Launch(
        version=2 if warning_signal or spec.launcher == "jax" else 1,
        task_id=task.id,
        job_id=job.id,
        attempt=attempt.number,
        command=tuple(spec.command),
        directory=spec.directory,
        upload_id=spec.upload_id,
        env=spec.env,
        inherited_env=None if spec.clean_env else spec.inherited_env,
        umask=spec.inherited_umask,
        soft_limits=spec.inherited_limits,
        per_host=spec.per_host,
        ranks_by_host=tuple(task.ranks for task in attempt.tasks),
        hostnames=tuple(task.hostname for task in attempt.tasks),
        gpus_by_host=tuple(task.resources.gpus for task in attempt.tasks),
        host_index=assignment.host_index,
        address=task.address,
        gpus=task.resources.gpus,
        device_ids=task.device_ids,
        eligible_ids=assignment.eligible_ids,
        # TensorFlow makes a replica on every GPU that it sees.
        visible="rank"
        if spec.launcher == "tensorflow" and spec.visible == "gang"
        else spec.visible,
        workers=_workers(attempt) if job.demand.port_per_rank else (),
        cpus=task.resources.millicpus / 1000,
        cpus_per_rank=spec.cpus_per_rank,
        memory_mib=task.resources.memory_mib,
        rendezvous=attempt.rendezvous,
        jax=spec.launcher == "jax",
        time_limit_s=job.demand.time_limit_s,
        warning_signal=warning_signal,
        warning_lead_s=warning_lead_s,
        grace_s=job.demand.grace_s,
        user=job.user,
        output=spec.output,
        wait_for_go=job.no_requeue,  # so that it is known whether anything has run
    )
    return Order(task, launch, job.user, launch.grace_s)


def _workers(attempt: Attempt) -> tuple[str, ...]:
    return tuple(
        f"{task.address}:{port}"
        for task in attempt.tasks
        for port, _ in task.resources.ports[: task.ranks]
    )


def _demand(spec: JobSpec) -> Demand:
    least, gpus = spec.gpu_range
    gpus_per_slot = (spec.gpus_per_rank or 1) if gpus else 0
    slots = gpus // gpus_per_slot if gpus else spec.hosts or 1
    return Demand(
        slots=slots,
        gpus_per_slot=gpus_per_slot,
        least_slots=least // gpus_per_slot if least < gpus else None,
        patience_s=parse_seconds(spec.patience or "0"),
        time_limit_s=parse_seconds(spec.time_limit) if spec.time_limit else None,
        grace_s=parse_seconds(spec.grace),
        preemptible=spec.preemptible,
        hosts=spec.hosts,
        slots_per_host=spec.gpus_per_host // gpus_per_slot if spec.gpus_per_host else None,
        per_host=spec.per_host,
        slot_per_host=spec.per_host and spec.gpus_per_rank is not None,
        port_per_rank=spec.launcher == "tensorflow",
        require=tuple(spec.require),
        prefer=tuple(spec.prefer),
        millicpus_per_rank=round(spec.cpus_per_rank * 1000) if spec.cpus_per_rank else None,
        memory_per_rank_mib=spec.memory_per_rank_mib,
    )


def _default_name(command: list[str]) -> str:
    """The script's or the program's name. Other users see it, and arguments may be secrets."""
    script = next((word for word in command[:2] if word.endswith((".py", ".sh"))), command[0])
    return _printable(os.path.basename(script))[:200]


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)
