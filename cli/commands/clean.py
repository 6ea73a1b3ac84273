"""The command that frees room on the server."""

from typing import Annotated

import typer

from gangline.cli.following import connect
from gangline.cli.render.stderr import say
from gangline.units import counted, format_bytes

app = typer.Typer()


@app.command()
def clean(
    job_ids: Annotated[list[int] | None, typer.Argument(metavar="ID", min=1)] = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="All jobs that ended at least this long ago."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="With --older-than, this user's jobs. Only for admins.")
    ] = None,
) -> None:
    """Delete finished jobs' output from the server. --older-than also deletes their uploads."""
    cleaned = connect().clean(job_ids or [], older_than, user)
    output = f"{format_bytes(cleaned.output_bytes)} of output of {counted(cleaned.jobs, 'job')}"
    uploads = f", and {format_bytes(cleaned.uploads_bytes)} of uploads" if older_than else ""
    say(f"deleted {output}{uploads}")
