"""`gangline submit` and `gangline run`.

Scripts submit jobs by the hundred, and Typer alone takes longer to load than the rest of a submit.
So these two commands are parsed with argparse, and import nothing that they can do without.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from gangline.cli.notices import say
from gangline.connection import Connection
from gangline.errors import InvalidRequestError
from gangline.submission import submit

COMMANDS = {
    "submit": "Queue a job and print its id.",
    "run": "Submit a job, show its output, and exit with its code. Ctrl-C cancels it.",
}
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_LAUNCHER_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
)
_REPEATABLE = ("require", "prefer", "env")
# Each is a field of a job, with its placeholder, or None for a switch. The server checks values.
_FLAGS = {
    "gpus": ("N", "the gang's total, or a range like 2-8 (default: 1)"),
    "gpus-per-rank": ("N", "(default: 1)"),
    "hosts": ("N", "(default: the fewest that could hold the gang)"),
    "per-host": (None, "one process on each host, for torchrun and its like"),
    "cpus-per-rank": ("N", "(default: its GPUs' share of the host)"),
    "memory-per-rank": ("SIZE", "like 16G (default: its GPUs' share of the host)"),
    "require": ("CONDITION", "must have, like 'memory>=40GiB'"),
    "prefer": ("CONDITION", "best to have, like 'model~H100'"),
    "patience": ("TIME", "with --gpus 0-N: when to do without GPUs"),
    "visible": ("gang|rank|all", "the GPUs that a rank sees (default: gang)"),
    "retries": ("N", "start again after the job's own failure"),
    "no-requeue": (None, "never start again after a fault of the cluster"),
    "time-limit": ("TIME", "like 90m or 1:30:00"),
    "grace": ("TIME", "from SIGTERM to SIGKILL (default: 10s)"),
    "priority": ("N", "higher goes first; above 0 is for admins"),
    "preemptible": (None, "may be stopped and requeued to make room"),
    "output": ("PATTERN", "also write to files, like '{job}.{rank}.log'"),
    "env": ("K=V", "set a variable"),
    "clean-env": (None, "do not pass on your environment"),
    "directory": ("DIR", "where ranks start (default: here)"),
    "name": ("S", "shown in listings"),
}


def submit_or_run(name: str, arguments: list[str], command: list[str]) -> int:
    options, extra = _parser(name).parse_known_args(arguments)
    if extra:
        if options.job_file and not extra[0].startswith("--"):
            raise InvalidRequestError("put the command after --, as in `-- python train.py`")
        raise InvalidRequestError(f"there is no option {extra[0]}; see `gangline {name} --help`")
    flags = {key: value for key, value in vars(options).items() if value is not None}
    job_file, cpu_devices = flags.pop("job_file", None), flags.pop("cpu_devices", None)
    if command:
        flags["command"] = command
    if "env" in flags:
        flags["env"] = dict(map(_variable, flags["env"]))
    if "directory" in flags:
        flags["directory"] = os.path.abspath(flags["directory"])
    fields = _job_fields(job_file, flags)
    if name == "run":
        from gangline.cli.running import run

        return run(fields, cpu_devices)
    status = submit(Connection(), fields, lambda error: say(f"{error}; trying again"))
    print(json.loads(status)["id"])
    return 0


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"gangline {name}",
        usage="%(prog)s [JOB.yaml] [OPTIONS] [-- COMMAND...]",
        description=COMMANDS[name],
        epilog=f"example: gangline {name} --gpus 8 -- python train.py",
        allow_abbrev=False,
    )
    parser.add_argument(
        "job_file", nargs="?", type=Path, metavar="JOB.yaml", help="options override it"
    )
    for flag, (placeholder, words) in _FLAGS.items():
        if placeholder:
            action = "append" if flag in _REPEATABLE else "store"
            parser.add_argument(f"--{flag}", action=action, metavar=placeholder, help=words)
        else:
            parser.add_argument(f"--{flag}", action="store_const", const=True, help=words)
    if name == "run":
        words = "with no server: use N CPU OpenCL devices in place of GPUs"
        parser.add_argument("--cpu-devices", type=int, metavar="N", help=words)
    return parser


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
