"""`gangline submit` and `gangline run`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from gangline.cli.devices import CpuDevices
from gangline.cli.jobs import connect
from gangline.cli.terminal import say
from gangline.errors import InvalidRequestError

app = typer.Typer()

_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_LAUNCHER_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
)


@app.command(
    "run",
    help="Submit a job, show its output, and exit with its code. Ctrl-C cancels it.\n\n"
    "Example: gangline run --gpus 2 -- python train.py",
    context_settings={"allow_extra_args": True},
)
@app.command(
    "submit",
    help="Queue a job and print its id.\n\nExample: gangline submit --gpus 8 -- python train.py",
    context_settings={"allow_extra_args": True},
)
def submit_or_run(
    context: typer.Context,
    job_file: Annotated[
        Path | None,
        typer.Argument(metavar="[JOB.yaml] [-- COMMAND…]", help="Flags override the file."),
    ] = None,
    gpus: Annotated[
        str | None, Option(metavar="N", help="The gang's total, or a range like 2-8. [default: 1]")
    ] = None,
    gpus_per_rank: Annotated[int | None, Option(metavar="N", help="[default: 1]")] = None,
    hosts: Annotated[
        int | None, Option(metavar="N", help="[default: the fewest that could hold the gang]")
    ] = None,
    per_host: Annotated[
        bool, Option("--per-host", help="One process on each host, for torchrun and its like.")
    ] = False,
    cpus_per_rank: Annotated[
        float | None, Option(metavar="N", help="[default: its GPUs' share of the host]")
    ] = None,
    memory_per_rank: Annotated[
        str | None, Option(metavar="SIZE", help="Like 16G. [default: its GPUs' share of the host]")
    ] = None,
    require: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Must have, like 'memory>=40GiB'.")
    ] = None,
    prefer: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Best to have, like 'model~H100'.")
    ] = None,
    patience: Annotated[
        str | None, Option(metavar="TIME", help="With --gpus 0-N: when to do without GPUs.")
    ] = None,
    visible: Annotated[
        str | None, Option(metavar="gang|rank|all", help="The GPUs a rank sees. [default: gang]")
    ] = None,
    retries: Annotated[
        int | None, Option(metavar="N", help="Start again after the job's own failure.")
    ] = None,
    no_requeue: Annotated[
        bool, Option("--no-requeue", help="Never start again after a fault of the cluster.")
    ] = False,
    time_limit: Annotated[str | None, Option(metavar="TIME", help="Like 90m or 1:30:00.")] = None,
    grace: Annotated[
        str | None, Option(metavar="TIME", help="From SIGTERM to SIGKILL. [default: 10s]")
    ] = None,
    output: Annotated[
        str | None, Option(metavar="PATTERN", help="Also write to files, like '{job}.{rank}.log'.")
    ] = None,
    priority: Annotated[int | None, Option(metavar="N", help="Above 0 is for admins.")] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="May be stopped and requeued to make room.")
    ] = False,
    env: Annotated[list[str] | None, Option(metavar="K=V", help="Set a variable.")] = None,
    clean_env: Annotated[
        bool, Option("--clean-env", help="Do not pass on your environment.")
    ] = False,
    directory: Annotated[
        str | None, Option(metavar="DIR", help="Where ranks start. [default: here]")
    ] = None,
    name: Annotated[str | None, Option(metavar="S", help="Shown in listings.")] = None,
    cpu_devices: CpuDevices = None,
) -> None:
    flags = {
        "command": context.obj or None,
        "gpus": gpus,
        "gpus_per_rank": gpus_per_rank,
        "hosts": hosts,
        "per_host": per_host or None,
        "cpus_per_rank": cpus_per_rank,
        "memory_per_rank": memory_per_rank,
        "require": require,
        "prefer": prefer,
        "patience": patience,
        "visible": visible,
        "retries": retries,
        "no_requeue": no_requeue or None,
        "time_limit": time_limit,
        "grace": grace,
        "output": output,
        "priority": priority,
        "preemptible": preemptible or None,
        "env": dict(map(_variable, env)) if env else None,
        "clean_env": clean_env or None,
        "directory": directory and os.path.abspath(directory),
        "name": name,
    }
    if context.args:
        raise InvalidRequestError("put the command after --, as in `-- python train.py`")
    fields = _job_fields(job_file, {k: v for k, v in flags.items() if v is not None})
    if context.info_name == "run":
        from gangline.cli.running import run

        raise run(fields, cpu_devices)
    if cpu_devices:
        raise InvalidRequestError("--cpu-devices belongs to `gangline serve` and `gangline run`")
    print(connect().submit(fields).id)


def _variable(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise InvalidRequestError(f"--env takes NAME=VALUE, and {name!r} has no =")
    return name, value


def _job_fields(job_file: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    if job_file:
        from gangline.jobfile import read_job

        fields = read_job(job_file, flags)
    elif "command" in flags:
        fields = flags  # The server checks them, which spares this command pydantic's import.
    else:
        raise InvalidRequestError("nothing to run; give a job file, or a command after --")
    if not fields.get("per_host") and (launcher := _launcher(fields["command"])):
        say(
            f"warning: {launcher} starts a process for each GPU, and so does Gangline; "
            f"add --per-host, or leave {launcher} out"
        )
    return fields


def _launcher(command: list[str]) -> str | None:
    """Also behind a wrapper, such as `uv run`, `python -m` or `sh -c`."""
    words = [os.path.basename(word) for argument in command[:5] for word in argument.split()]
    for before, word in zip(["", *words], words, strict=False):
        is_a_value = before.startswith("--") or before.endswith(".py")
        if word in _LAUNCHERS + _LAUNCHER_MODULES and not is_a_value:
            return word
    return None
