"""Commands about the cluster as a whole: its cordons, drains and stray tasks."""

from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Argument, Option

from gangline.cli.following import connect
from gangline.cli.options import duration
from gangline.cli.render.cordons import cordoned_name
from gangline.cli.render.stderr import say
from gangline.cli.render.tables import print_table
from gangline.client.api import Api
from gangline.client.connection import Connection
from gangline.protocol.api_types import Stray
from gangline.units import format_seconds, named_jobs

app = typer.Typer()

_Target = Annotated[str, Argument(metavar="HOST|DEVICE", help="A host, or a device's id.")]
_Device = Annotated[
    str | None,
    Argument(metavar="[DEVICE]", help="A device of that host: id, index or PCI address."),
]
_Reason = Annotated[str | None, Option(help="Shown to users whose jobs have to wait.")]


@app.command()
def cordon(
    target: _Target,
    device: _Device = None,
    reason: _Reason = None,
) -> None:
    """Start no more jobs on a host or a device. Jobs that are running there continue."""
    say(f"cordoned {cordoned_name(Api().cordon(target, device, reason))}")


@app.command()
def drain(
    host: Annotated[str, Argument(metavar="HOST", help="The host's name.")],
    by: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Requeue the jobs that are still there after this long. [default: never]",
        ),
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Return when no job is on the host.")] = False,
    reason: _Reason = None,
) -> None:
    """Cordon a host and empty it, for repairs. `uncordon` ends the drain."""
    by_s = None if by is None else duration("--by", by, may_be_zero=True)
    api = connect()
    found = api.drain(host, by, reason)
    if not found.jobs:
        say(f"cordoned {host}, which has no jobs")
    elif by_s is None:
        say(f"cordoned {host}; {_all_named(found.jobs)} may finish, as only --by requeues jobs")
    else:
        requeued = [job for job in found.jobs if job not in found.no_requeue]
        when = f"in {format_seconds(by_s)}, if still there" if by_s else "now"
        say(
            f"cordoned {host}" + (f"; requeueing {_all_named(requeued)} {when}" if requeued else "")
        )
        if found.no_requeue:
            say(
                f"warning: because of --no-requeue, {_all_named(found.no_requeue)} will fail {when}"
            )
    if wait:
        api.wait_until_drained(host)
        say(f"{host} is drained")


def _all_named(jobs: Sequence[int]) -> str:
    return named_jobs(jobs, most=len(jobs))


@app.command()
def uncordon(target: _Target, device: _Device = None) -> None:
    """Allow jobs again on a device, or on a host and all of its devices."""
    lifted = Api().uncordon(target, device)
    say(f"uncordoned {', '.join(map(cordoned_name, lifted))}" if lifted else "it was not cordoned")


@app.command()
def strays(
    kill: Annotated[str | None, Option(metavar="TASK", help="Stop this task.")] = None,
) -> None:
    """List running tasks that the store has no record of, as after restoring a backup."""
    if kill:
        stray = Connection().request("POST", "/v1/strays/kill", Stray, task=kill)
        say(f"asked {stray.host} to kill {stray.task}")
    else:
        found = Connection().request("GET", "/v1/strays", list[Stray])
        print_table(("TASK", "HOST"), ((stray.task, stray.host) for stray in found))
