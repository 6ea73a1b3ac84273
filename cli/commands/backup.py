"""`gangline backup`, which reads the store itself: it holds secrets that no route gives out."""

from pathlib import Path
from typing import Annotated

import typer

from gangline.cli.signals import stop_on_signals
from gangline.home import STORE_NAME, home
from gangline.units import format_bytes

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="An earlier backup there is replaced.")
    ],
) -> None:
    """Copy the store in GANGLINE_HOME to a file. The server may be running."""
    from gangline.framework.store.backup import back_up

    stop_on_signals()  # so that a partial copy is removed
    size = back_up(home() / STORE_NAME, file)
    print(f"wrote {format_bytes(size)} to {file}")
