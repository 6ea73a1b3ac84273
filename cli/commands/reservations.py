"""`gangline reserve` and `gangline reservations`."""

from datetime import datetime
from typing import Annotated

import typer
from typer import Option

from gangline.cli.following import connect
from gangline.cli.options import AsJson, moment
from gangline.cli.render.stderr import say
from gangline.cli.render.tables import print_json, print_table
from gangline.protocol.api_types import ReservationView
from gangline.units import counted, listed, named_jobs

app = typer.Typer()


@app.command()
def reserve(
    gpus: Annotated[int, Option(min=1)],
    team: Annotated[str, Option("--for", metavar="TEAM", help="A team of the limits file.")],
    until: Annotated[str, Option(metavar="DATE|2d", help="A local time, or this long from now.")],
    start: Annotated[str, Option("--from", metavar="DATE|2d")] = "now",
    reason: Annotated[str, Option(help="Shown to everyone.")] = "",
) -> None:
    """Keep GPUs for a team between two times, and print the reservation's id."""
    terms = {
        "team": team,
        "gpus": gpus,
        "starts_at": moment("--from", start, ahead=True),
        "ends_at": moment("--until", until, ahead=True),
        "reason": reason,
    }
    made = connect().reserve(terms)
    period = f"from {_local(made.starts_at)} until {_local(made.ends_at)}"
    say(f"reserved {counted(made.gpus, 'GPU')} for {made.team} {period}")
    if problem := _problem(made):
        say(f"warning: {problem}")
    print(made.id)


@app.command()
def reservations(
    cancel: Annotated[int | None, Option(metavar="ID", help="Cancel this reservation.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the reservations that have not ended."""
    api = connect()
    if cancel is not None:
        ended = api.cancel_reservation(cancel)
        say(f"cancelled the reservation of {counted(ended.gpus, 'GPU')} for {ended.team}")
    elif as_json:
        print_json({"reservations": api.reservations()})
    else:
        header = ("ID", "TEAM", "GPUS", "FROM", "UNTIL", "HOSTS", "NOTE")
        print_table(header, map(_row, api.reservations()))


def _row(each: ReservationView) -> tuple[object, ...]:
    hosts = listed(list(each.hosts)) if each.hosts else None
    note = "; ".join(filter(None, (each.reason, _problem(each)))) or None
    return each.id, each.team, each.gpus, _local(each.starts_at), _local(each.ends_at), hosts, note


def _problem(each: ReservationView) -> str | None:
    if (kept := sum(each.hosts.values())) < each.gpus:
        return f"only {kept} of its GPUs are in service"
    if jobs := each.jobs_in_the_way:
        return f"{named_jobs(jobs, most=8)} started earlier, and may not be gone in time"
    return None


def _local(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M}"
