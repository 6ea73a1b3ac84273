"""Commands about the cluster as a whole: its usage, cordons and stray tasks."""

from typing import Annotated

import typer
from typer import Argument, Option

from gangline.cli.commands.devices import cordoned_name
from gangline.cli.commands.jobs import connect
from gangline.cli.render.stderr import say
from gangline.cli.render.tables import AsJson, print_json, print_table
from gangline.client.api import Api
from gangline.client.connection import Connection
from gangline.protocol.api_types import Stray

app = typer.Typer()

_Target = Annotated[str, Argument(metavar="HOST|DEVICE", help="A host, or a device's id.")]
_Device = Annotated[
    str | None,
    Argument(metavar="[DEVICE]", help="A device of that host: id, index or PCI address."),
]


@app.command()
def usage(as_json: AsJson = False) -> None:
    """Show each user's current and recent use of GPUs."""
    users = connect().usage()
    if as_json:
        print_json({"users": users})
        return
    print_table(
        ("USER", "GPUS NOW", "LIMIT", "RECENT GPU-HOURS", "SHARE"),
        (
            (u.user, u.gpus, u.gpu_limit, f"{u.recent_gpu_hours:.2f}", f"{u.share:.0%}")
            for u in users
        ),
    )


@app.command()
def cordon(
    target: _Target,
    device: _Device = None,
    reason: Annotated[str | None, Option(help="Shown to users whose jobs have to wait.")] = None,
) -> None:
    """Start no more jobs on a host or a device. Jobs that are running there continue."""
    say(f"cordoned {cordoned_name(Api().cordon(target, device, reason))}")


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
