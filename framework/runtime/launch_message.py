"""What an executor is told about its task."""

from collections.abc import Iterator

from gangline.framework.core.actions import Assignment
from gangline.framework.core.state import port_layout
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Attempt
from gangline.framework.core.state.settings import Settings
from gangline.protocol.executor_messages import Image, Launch, RegistryLogin, ScriptHost
from gangline.spec import secret_env
from gangline.spec.field_types import parse_signal
from gangline.spec.model import JobSpec


def launch(assignment: Assignment, spec: JobSpec, settings: Settings) -> Launch:
    job, attempt, task = assignment.job, assignment.attempt, assignment.task
    warning_signal, warning_lead_s = parse_signal(spec.signal) if spec.signal else (None, 0)
    # TensorFlow makes a replica on every GPU that it sees.
    own_gpus_only = spec.launcher == "tensorflow" and spec.visible == "gang"
    ports = port_layout.of_task(job.demand, task, first_host=assignment.host_index == 0)
    return Launch(
        version=_version_needed(spec),
        task_id=task.id,
        job_id=job.id,
        attempt=attempt.number,
        command=tuple(spec.command),
        image=_image(spec, settings),
        directory=spec.directory,
        upload_id=spec.upload_id,
        env=spec.env | secret_env.for_ranks(spec.secret_values),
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
        probe_user=settings.probe_user,
        visible="rank" if own_gpus_only else spec.visible,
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
        output_shared_with_other_jobs=bool(job.member_of) and "{job}" not in (spec.output or ""),
        # Waiting for Go lets the scheduler know whether the user's code may have run.
        wait_for_go=job.no_requeue,
        ssh_seed=attempt.ssh_seed,
        ssh_port=ports.ssh,
        named_ports=ports.named,
        script=tuple(_script_hosts(job.demand, attempt)) if spec.script else (),
        interactive=spec.interactive,
        detach_timeout_s=settings.detach_timeout_s,
    )


def _version_needed(spec: JobSpec) -> int:
    if spec.image or spec.script or spec.interactive or spec.port:
        return 3
    return 2 if spec.signal or spec.launcher == "jax" else 1


def _script_hosts(demand: Demand, attempt: Attempt) -> Iterator[ScriptHost]:
    for index, task in enumerate(attempt.tasks):
        ports = port_layout.of_task(demand, task, first_host=index == 0)
        assert ports.ssh
        yield ScriptHost(address=task.address, ssh_port=ports.ssh, step_ports=ports.for_steps)


def _image(spec: JobSpec, settings: Settings) -> Image | None:
    if not spec.image:
        return None
    return Image(
        name=spec.image,
        digest=spec.image_digest,
        login=RegistryLogin(**spec.image_login.model_dump()) if spec.image_login else None,
        mounts=tuple(spec.mount),
        site_mounts=settings.image_mounts,
    )


def _workers(attempt: Attempt) -> tuple[str, ...]:
    return tuple(
        f"{task.address}:{port}"
        for task in attempt.tasks
        for port, _ in task.resources.ports[: task.ranks]
    )
