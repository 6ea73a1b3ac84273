"""`gangline usage` and `gangline limits`."""

from dataclasses import astuple, fields
from enum import StrEnum, auto
from typing import Annotated

import typer
from typer import Option

from gangline.cli.following import connect
from gangline.cli.options import AsJson, moment
from gangline.cli.render.stderr import plain
from gangline.cli.render.tables import print_csv, print_json, print_table
from gangline.errors import InvalidRequestError
from gangline.protocol.api_types import GpuHours, LimitsView, TraceRow, Usage
from gangline.units import format_bytes, format_seconds

app = typer.Typer()


class Grouping(StrEnum):
    user = auto()
    team = auto()


class Format(StrEnum):
    table = auto()
    csv = auto()
    trace = auto()


@app.command()
def usage(
    since: Annotated[
        str | None, Option(metavar="30d|DATE", help="The period's start. [default: the first job]")
    ] = None,
    until: Annotated[str | None, Option(metavar="1d|DATE", help="Its end. [default: now]")] = None,
    by: Annotated[Grouping | None, Option(help="[default: user]")] = None,
    layout: Annotated[
        Format | None, Option("--format", help="`trace` is the jobs, as `simulate` takes them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each user's current and recent use of GPUs, or with any flag, a period's GPU-hours."""
    if as_json and layout:
        raise InvalidRequestError("give --json or --format, and not both")
    if by and layout == Format.trace:
        raise InvalidRequestError("a trace has a row for each job, so --by does not apply")
    begin = None if since is None else moment("--since", since)
    end = None if until is None else moment("--until", until)
    api = connect()
    if layout == Format.trace:
        print_csv([each.name for each in fields(TraceRow)], map(astuple, api.trace(begin, end)))
    elif since or until or by or layout:
        by = by or Grouping.user
        rows = api.gpu_hours(begin, end, by)
        print_json({f"{by}s": rows}) if as_json else _print_hours(rows, by, layout)
    else:
        print_json({"users": api.usage()}) if as_json else _print_recent(api.usage())


def _print_recent(users: list[Usage]) -> None:
    print_table(
        ("USER", "GPUS NOW", "LIMIT", "RECENT GPU-HOURS", "SHARE"),
        (
            (u.user, u.gpus, u.gpu_limit, f"{u.recent_gpu_hours:.2f}", f"{u.share:.0%}")
            for u in users
        ),
    )


def _print_hours(rows: list[GpuHours], by: Grouping, layout: Format | None) -> None:
    if layout == Format.csv:
        print_csv([by, *(each.name for each in fields(GpuHours)[1:])], map(astuple, rows))
        return
    print_table(
        (by.upper(), "JOBS", "GPU-HOURS", "OF THOSE FAILED", "PREEMPTED"),
        ((row.name, row.jobs, *(f"{hours:.2f}" for hours in astuple(row)[2:])) for row in rows),
    )


@app.command()
def limits(as_json: AsJson = False) -> None:
    """Show the limits and teams in force, and why the file's last edit was refused, if it was."""
    view = connect().limits()
    print_json(view) if as_json else _print_limits(view)


def _print_limits(view: LimitsView) -> None:
    print(plain(f"The limits file is {view.file}."))
    if view.refused:
        print(plain(f"Its last edit was refused, so the earlier limits apply: {view.refused}"))
    print()
    print_table(
        ("USER", "GPUS", "QUEUED JOBS", "UPLOADS", "OUTPUT"),
        (
            (name, u.gpus, u.queued_jobs, *map(format_bytes, (u.uploads_bytes, u.output_bytes)))
            for name, u in (("(default)", view.per_user), *view.users.items())
        ),
    )
    if view.teams:
        print()
        print_table(
            ("TEAM", "GPUS", "IN USE", "WEIGHT", "MEMBERS"),
            (
                (name, team.gpus, team.gpus_in_use, f"{team.weight:g}", ", ".join(team.members))
                for name, team in view.teams.items()
            ),
        )
    print()
    times = {key.removesuffix("_s"): s for key, s in vars(view).items() if key.endswith("_s")}
    print_table(
        ("SETTING", "VALUE"),
        (
            (name, None if seconds is None else format_seconds(seconds))
            for name, seconds in times.items()
        ),
    )
