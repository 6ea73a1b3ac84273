"""Every command but `submit` and `run`. Each imports what is heavy only when it runs."""

from typing import Annotated

import typer

from gangline import __version__
from gangline.cli import access, devices, jobs, planning, servers, submitting

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, summary in submitting.COMMANDS.items():  # so that --help lists them
    app.command(name, help=summary)(lambda: None)
for commands in (jobs.app, planning.app, devices.app, servers.app, access.app):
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
