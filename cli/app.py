"""Every command except `submit` and `run`. Each defers its slow imports until it runs."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated

import typer

from gangline import __version__
from gangline.cli.command_groups import GroupedCommands
from gangline.cli.commands import (
    auth,
    backup,
    clean,
    cluster,
    devices,
    doctor,
    enter,
    jobs,
    reservations,
    serve,
    simulate,
    submit,
    usage,
)
from gangline.cli.examples import examples


def _stub_command(command: str) -> Callable[..., None]:
    """A stub that has the command's flags, so that Typer lists it in --help and completes it.

    The stub is never called, because `main` sends `submit` and `run` to argparse.
    """

    def function() -> None: ...

    kinds = {flag: str if takes else bool for flag, (takes, _) in submit.flags(command).items()}
    parameters = [
        Parameter(
            flag.replace("-", "_"),
            Parameter.KEYWORD_ONLY,
            default=typer.Option(None, f"--{flag}"),
            annotation=kind,
        )
        for flag, kind in kinds.items()
    ]
    vars(function)["__signature__"] = Signature(parameters)
    return function


app = typer.Typer(
    cls=GroupedCommands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for name, summary in submit.COMMANDS.items():
    app.command(name, help=summary)(_stub_command(name))
for commands in (
    jobs.app,
    enter.app,
    clean.app,
    simulate.app,
    devices.app,
    doctor.app,
    usage.app,
    reservations.app,
    cluster.app,
    serve.app,
    backup.app,
    auth.app,
):
    for each in commands.registered_commands:
        if text := examples(each.name or getattr(each.callback, "__name__", "")):
            each.epilog = f"\b\n{text}"  # \b keeps the lines as they are.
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
