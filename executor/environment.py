"""The environment variables that tell a rank its place in the gang, for each framework."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from gangline.discovery import Device
from gangline.executor.inheritance import inherited_environment
from gangline.executor.network import interface_variables
from gangline.executor.pinning import pin
from gangline.executor.steps.folder import StepsFolder
from gangline.executor.steps.mpi import mpi_variables
from gangline.protocol.executor_messages import Launch
from gangline.spec import reserved_env

_LONGEST_VALUE_BYTES = 120_000  # Linux refuses to start a program with a variable of 128 KiB.


def devices_by_rank(launch: Launch, devices: Sequence[Device]) -> dict[int, Sequence[Device]]:
    each = len(devices) // len(launch.ranks)
    return {rank: devices[n * each : (n + 1) * each] for n, rank in enumerate(launch.ranks)}


def rank_environments(
    launch: Launch,
    devices: Sequence[Device],
    by_uuid: bool = False,
    image_env: dict[str, str] | None = None,
) -> dict[int, dict[str, str]]:
    """Return each rank's environment, keyed by rank.

    The job's `env` overrides inherited variables, which override Gangline's defaults. In an image,
    `image_env` stands in for the inherited ones.
    """
    inherited = _base(launch, image_env)
    host_defaults, resources = _defaults(launch, inherited), _resource_variables(launch)
    environments = {}
    for rank, own in devices_by_rank(launch, devices).items():
        # A rank with several GPUs sees only its own, because a single LOCAL_RANK could not tell it
        # which of the gang's GPUs to use.
        sees_only_own = launch.visible == "rank" or (launch.visible == "gang" and len(own) > 1)
        visible = None if launch.visible == "all" else own if sees_only_own else devices
        place = _torchrun(launch) if launch.per_host else _training(launch, rank, sees_only_own)
        if launch.workers:
            task = {"type": "worker", "index": rank}
            place["TF_CONFIG"] = json.dumps({"cluster": {"worker": launch.workers}, "task": task})
        if launch.jax:
            place |= _jax(launch, rank, own, visible)
        defaults = host_defaults | _trainer_defaults(launch, own, place)
        own_variables = _identity(launch, rank) | resources | place | pin(own, visible, by_uuid)
        environments[rank] = _layered(launch, defaults, inherited, own_variables)
    return environments


def script_environment(
    launch: Launch,
    devices: Sequence[Device],
    by_uuid: bool,
    image_env: dict[str, str] | None,
    steps: StepsFolder,
) -> dict[str, str]:
    """A script has all the task's devices, and nothing that would make it look like a rank."""
    whole = replace(launch, per_host=True, ranks_by_host=(1,) * len(launch.ranks_by_host))
    inherited = _base(launch, image_env)
    defaults = _defaults(whole, inherited) | mpi_variables(launch, steps)
    own = _identity(whole, launch.host_index) | _resource_variables(whole)
    own |= pin(devices, None if launch.visible == "all" else devices, by_uuid)
    env = _layered(launch, defaults, inherited, own)
    path = f"{steps.programs}:{env.get('PATH', os.defpath)}"
    return env | {"PATH": path, reserved_env.STEPS_FOLDER: steps.path}


def _base(launch: Launch, image_env: dict[str, str] | None) -> dict[str, str]:
    return image_env or (inherited_environment(launch) | {"GANGLINE_PYTHON": sys.executable})


def _layered(
    launch: Launch, defaults: dict[str, str], inherited: dict[str, str], own: dict[str, str]
) -> dict[str, str]:
    defaults = {k: v for k, v in defaults.items() if k not in inherited and k not in launch.env}
    always = {"PYTHONUNBUFFERED": "1", reserved_env.DEFAULTS: json.dumps(defaults)}
    return defaults | inherited | always | own | launch.env


def _defaults(launch: Launch, inherited: dict[str, str]) -> dict[str, str]:
    env = {
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
        # The same as PyTorch's timeout. Horovod's default of 30 s is shorter than a slow import.
        "HOROVOD_GLOO_TIMEOUT_SECONDS": "1800",
    }
    if not launch.per_host:  # With --per-host, the user's launcher divides the cpus.
        cpus = min(launch.cpus / len(launch.ranks), os.cpu_count() or 1)
        env["OMP_NUM_THREADS"] = str(max(1, round(cpus)))
    return env | interface_variables(launch.address, inherited | launch.env, launch.directory or "")


def _trainer_defaults(
    launch: Launch, own: Sequence[Device], place: dict[str, str]
) -> dict[str, str]:
    """Defaults without which Lightning and Hugging Face would train each rank on its own."""
    if launch.world_size == 1 and not (launch.per_host and launch.gpus > 1):
        return {}
    env = {}
    if all(device.type == "cpu" for device in own):
        env["ACCELERATE_USE_CPU"] = "true"
    # Lightning uses these as defaults for Trainer's arguments, so a script can override them.
    if launch.per_host:
        env["PL_TRAINER_DEVICES"] = place["NPROC_PER_NODE"]
        env["PL_TRAINER_NUM_NODES"] = place["PET_NNODES"]
    elif len(own) <= 1:
        env["PL_TRAINER_DEVICES"] = place["LOCAL_WORLD_SIZE"]
        env["PL_TRAINER_NUM_NODES"] = place["GROUP_WORLD_SIZE"]
    return env


def _resource_variables(launch: Launch) -> dict[str, str]:
    """The variables that list the gang's hosts, and this rank's cpus, memory and ports."""
    ranks = len(launch.ranks)
    env = _as_text(
        GANGLINE_CPUS=max(1, int(launch.cpus / ranks)),
        GANGLINE_MEMORY_MIB=launch.memory_mib // ranks,
    )
    for name, port in launch.named_ports.items():
        env[reserved_env.PORT_PREFIX + name.upper()] = str(port)
    if len(hosts := ",".join(launch.hostnames)) <= _LONGEST_VALUE_BYTES:
        env["GANGLINE_HOSTS"] = hosts
    return env


def _jax(
    launch: Launch, rank: int, own: Sequence[Device], visible: Sequence[Device] | None
) -> dict[str, str]:
    """Set Slurm's variables, because JAX reads its rank only from a cluster that it recognises.

    JAX checks for Slurm before it tries the clusters that it detects by querying a cloud's metadata
    service.
    """
    rendezvous = launch.rendezvous
    indices = (device.index if visible is None else visible.index(device) for device in own)
    return _as_text(
        JAX_COORDINATOR_ADDRESS=f"{rendezvous.address}:{rendezvous.torch_port}",
        JAX_LOCAL_DEVICE_IDS=",".join(map(str, indices)),
        SLURM_JOB_ID=launch.job_id,
        SLURM_STEP_NODELIST=rendezvous.address,
        SLURM_NTASKS=launch.world_size,
        SLURM_PROCID=rank,
        SLURM_LOCALID=rank - launch.ranks.start,
    )


def _identity(launch: Launch, rank: int) -> dict[str, str]:
    return _as_text(
        GANGLINE_JOB_ID=launch.job_id,
        GANGLINE_ATTEMPT=launch.attempt,
        GANGLINE_RANK=rank,
        NODE_RANK=launch.host_index,
        NNODES=len(launch.ranks_by_host),
        MASTER_ADDR=launch.rendezvous.address,
        MASTER_PORT=launch.rendezvous.torch_port,
    )


def _torchrun(launch: Launch) -> dict[str, str]:
    """Set the PET_* variables, which torchrun reads in place of its command-line flags."""
    return _as_text(
        NPROC_PER_NODE=max(1, launch.gpus),
        PET_NPROC_PER_NODE=max(1, launch.gpus),
        PET_NNODES=len(launch.ranks_by_host),
        PET_NODE_RANK=launch.host_index,
        PET_MASTER_ADDR=launch.rendezvous.address,
        PET_MASTER_PORT=launch.rendezvous.torch_port,
    )


def _training(launch: Launch, rank: int, sees_only_own: bool) -> dict[str, str]:
    """PyTorch's and Horovod's variables.

    Scripts index the visible GPUs by their local rank. So a rank that sees only its own is
    described as the only rank of its host.
    """
    world = launch.world_size
    groups, group = (
        ((1,) * world, rank) if sees_only_own else (launch.ranks_by_host, launch.host_index)
    )
    local_rank = rank - sum(groups[:group])
    rendezvous = launch.rendezvous
    return _as_text(
        RANK=rank,
        WORLD_SIZE=world,
        LOCAL_RANK=local_rank,
        LOCAL_WORLD_SIZE=groups[group],
        GROUP_RANK=group,
        GROUP_WORLD_SIZE=len(groups),
        TORCHELASTIC_RUN_ID=f"gangline-{launch.job_id}",
        TORCHELASTIC_RESTART_COUNT=launch.attempt - 1,
        HOROVOD_RANK=rank,
        HOROVOD_SIZE=world,
        HOROVOD_LOCAL_RANK=local_rank,
        HOROVOD_LOCAL_SIZE=groups[group],
        HOROVOD_CROSS_RANK=sum(size > local_rank for size in groups[:group]),
        HOROVOD_CROSS_SIZE=sum(size > local_rank for size in groups),
        HOROVOD_HOSTNAME=f"host-{group}",  # must differ between two agents on one machine too
        HOROVOD_CONTROLLER="gloo",
        HOROVOD_CPU_OPERATIONS="gloo",
        # Horovod builds http://ADDR:PORT/… by joining strings, so we can insert the store's secret
        # path through ADDR.
        HOROVOD_GLOO_RENDEZVOUS_ADDR=(
            f"{rendezvous.address}:{rendezvous.horovod_port}/{rendezvous.secret}/p"
        ),
        HOROVOD_GLOO_RENDEZVOUS_PORT=rendezvous.horovod_port,
    )


def _as_text(**values: object) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}
