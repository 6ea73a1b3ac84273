"""The `gangline` command. Commands import what is heavy only when they run."""

import io
import os
import sys
from typing import Annotated

import typer

from gangline import __version__
from gangline.cli import access, devices, jobs, planning, servers, submitting
from gangline.cli.terminal import say
from gangline.errors import GanglineError, InvalidRequestError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (submitting.app, jobs.app, planning.app, devices.app, servers.app, access.app):
    app.add_typer(commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gangline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A GPU gang scheduler for Apache Mesos. Start with `gangline demo`."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # What follows `--` is the job's own, and no parser of ours may look at it.
    arguments = sys.argv[1:]
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(arguments[:cut], prog_name="gangline", obj=arguments[cut + 1 :])
    except GanglineError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, InvalidRequestError) else 1)
    except BrokenPipeError:
        os._exit(141)
