"""`gangline submit` and `gangline run`.

Scripts submit hundreds of jobs, and importing Typer takes longer than all the rest of a submit. So
these two commands use argparse, and import only what they need.
"""

import argparse
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gangline.cli.advice.launchers import launcher_warnings
from gangline.cli.advice.shell_scripts import commands_run_by, read_script, script_of
from gangline.cli.examples import examples
from gangline.cli.render.stderr import say, say_retrying, upload_progress
from gangline.client.connection import Connection
from gangline.client.submit import submit
from gangline.errors import InvalidRequestError
from gangline.shell_syntax import shell_advice
from gangline.spec.fields import FIELDS, Kind, names_of
from gangline.spec.paths import with_absolute_paths

COMMANDS = {
    "submit": "Queue a job and print its id.",
    "run": "Submit a job, show its output, and exit with its code. Ctrl-C cancels it.",
}
_REPEATABLE = names_of(Kind.LIST, Kind.ID_LIST, Kind.MAPPING)
# Each flag has its placeholder, or None for a switch, and its help. The server checks the values.
_FLAGS = {field.flag: (field.placeholder, field.help) for field in FIELDS}
# These flags are not job fields.
_LIKE_FLAG = {"like": ("ID", "start from that job's command, directory, environment and fields")}
_RUN_FLAGS = {
    "interactive": (None, "pass standard input to rank 0"),
    "tty": (None, "also give rank 0 a terminal"),
    "raw": (None, "print the output without the [RANK] prefix"),
    "cpu-devices": ("N", "with no server: use N CPU OpenCL devices in place of GPUs"),
}
_SHORT_FLAGS = {"interactive": ["-i"], "tty": ["-t"]}


def flags(name: str) -> Mapping[str, tuple[str | None, str]]:
    return {**_LIKE_FLAG, **_FLAGS, **(_RUN_FLAGS if name == "run" else {})}


def submit_or_run(name: str, arguments: list[str], command: list[str]) -> int:
    options, extra = _parser(name).parse_known_args(arguments)
    if extra:
        if extra[0] in ("-i", "-t", "-it", "-ti"):
            raise InvalidRequestError(f"{extra[0]} goes with `gangline run` and `gangline exec`")
        if options.job_file and not extra[0].startswith("--"):
            raise InvalidRequestError("put the command after --, as in `-- python train.py`")
        raise InvalidRequestError(f"there is no option {extra[0]}; see `gangline {name} --help`")
    given = {key: value for key, value in vars(options).items() if value is not None}
    job_file, cpu_devices = given.pop("job_file", None), given.pop("cpu_devices", None)
    like, raw = given.pop("like", None), given.pop("raw", False)
    wants_input, wants_terminal = given.pop("interactive", False), given.pop("tty", False)
    if wants_input or wants_terminal:
        given["interactive"] = "terminal" if wants_terminal else "input"
    if command:
        given["command"] = command
    if "env" in given:
        given["env"] = dict(map(_variable, given["env"]))
    if "sweep" in given:
        given["sweep"] = _sweep(given["sweep"])
    for key in given.keys() & names_of(Kind.ID_LIST):
        given[key] = ",".join(given[key]).split(",")
    for key in given.keys() & names_of(Kind.PATH):
        if not given[key]:  # as from a shell variable that is not set
            raise InvalidRequestError(f"--{key} is empty; the current folder is written as .")
    fields = _job_fields(job_file, like, with_absolute_paths(given))
    if fields.get("command"):
        _warn_of_command(fields)
    if name == "run":
        from gangline.cli.commands.run import run

        return run(fields, cpu_devices, raw)
    status = submit(Connection(), fields, say_retrying, upload_progress)
    job = json.loads(status)
    for warning in job["warnings"]:
        say(f"warning: {warning}")
    print(job["id"])
    return 0


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"gangline {name}",
        usage="%(prog)s [JOB.yaml] [OPTIONS] [-- COMMAND...]",
        description=COMMANDS[name],
        epilog=examples(name),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "job_file", nargs="?", type=Path, metavar="JOB.yaml", help="options override it"
    )
    for flag, (placeholder, words) in flags(name).items():
        if placeholder:
            action = "append" if flag.replace("-", "_") in _REPEATABLE else "store"
            kind = str if flag in _FLAGS else int
            parser.add_argument(
                f"--{flag}", action=action, type=kind, metavar=placeholder, help=words
            )
        else:
            names = (*_SHORT_FLAGS.get(flag, ()), f"--{flag}")
            parser.add_argument(*names, action="store_const", const=True, help=words)
    return parser


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise InvalidRequestError(f"--env {name}: no such variable is set here; give NAME=VALUE")
    return name, value if equals else os.environ[name]


def _sweep(texts: list[str]) -> dict[str, str]:
    sweep = {}
    for name, equals, values in (text.partition("=") for text in texts):
        if not equals:
            raise InvalidRequestError(f"--sweep takes NAME=VALUE, and {name!r} has no =")
        if name in sweep:
            raise InvalidRequestError(f"--sweep {name} is given twice; join its values with commas")
        sweep[name] = values
    return sweep


def _job_fields(job_file: Path | None, like: int | None, given: dict[str, Any]) -> dict[str, Any]:
    if like is not None:
        from gangline.cli.commands.like import fields_like

        if job_file:
            raise InvalidRequestError("give either a job file or --like, and a command after --")
        return fields_like(like, given)
    if job_file:
        from gangline.spec.jobfile import read_job

        try:
            return read_job(job_file, given)
        except InvalidRequestError:
            script = read_script(job_file)
            interpreter = "python" if "python" in script.partition("\n")[0] else "bash"
            if advice := _sbatch_advice(script, [interpreter, str(job_file)], {}):
                raise InvalidRequestError(f"{job_file} is a Slurm script, whose {advice}") from None
            raise
    if not given.keys() & {"command", "image"}:
        raise InvalidRequestError("nothing to run; give a job file, or a command after --")
    return given  # The server validates the fields, so this command need not import pydantic.


def _warn_of_command(fields: Mapping[str, Any]) -> None:
    command, folder = fields["command"], fields.get("directory") or fields.get("upload") or "."
    if not os.path.exists(os.path.join(folder, command[0])) and (
        advice := shell_advice(command[0])
    ):
        say(f"warning: {advice}")
    if advice := _sbatch_advice(script_of(command, folder), command, fields):
        say(f"warning: {advice}")
    elif not fields.get("script"):
        for warning in dict.fromkeys(launcher_warnings(fields, commands_run_by(command, folder))):
            say(f"warning: {warning}")
    for name in fields.get("sweep", {}).keys() & {"job", "rank", "attempt"}:
        if f"{{{name}}}" in fields.get("output", ""):
            say(
                f"warning: {{{name}}} in --output is not the sweep's {name}, but Gangline's own; "
                "give the sweep's another name"
            )


def _sbatch_advice(script: str, command: list[str], given: Mapping[str, Any]) -> str | None:
    if "#SBATCH" not in script:
        return None
    from gangline.cli.advice.sbatch import sbatch_advice

    return sbatch_advice(script, command, given)
