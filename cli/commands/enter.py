"""Commands that enter a running job."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from gangline.cli.commands.jobs import JobId
from gangline.cli.following import connect
from gangline.cli.render.stderr import say
from gangline.errors import InvalidRequestError

app = typer.Typer()

_Command = Annotated[list[str], Argument(metavar="COMMAND", help="The command, after --.")]


@app.command("exec")
def execute(
    job_id: JobId,
    command: _Command,
    rank: Annotated[int, Option(min=0, help="The rank whose environment to use.")] = 0,
    interactive: Annotated[
        bool, Option("--interactive", "-i", help="Pass on standard input.")
    ] = False,
    tty: Annotated[bool, Option("--tty", "-t", help="Also give it a terminal.")] = False,
) -> None:
    """Run a command in the environment of a running rank of your own job."""
    api = connect()
    if interactive or tty:
        from gangline.cli.interactive import sessions

        raise typer.Exit(sessions.execute(api.connection, job_id, rank, command, tty))
    for chunk in api.execute(job_id, rank, command):
        stream = sys.stdout if chunk.stream == "stdout" else sys.stderr
        stream.buffer.write(chunk.data)
        stream.buffer.flush()
        if chunk.problem:
            say(chunk.problem)
        if chunk.exit_code is not None:
            raise typer.Exit(chunk.exit_code)


@app.command()
def forward(
    job_id: JobId,
    ports: Annotated[
        str, Argument(metavar="[LOCAL:]PORT", help="PORT is a number, or the name of a --port.")
    ],
    rank: Annotated[int, Option(min=0, help="The rank on whose host the port is.")] = 0,
) -> None:
    """Reach a port of your own job, such as Jupyter's, on this machine. Ctrl-C ends it."""
    from gangline.cli.interactive.forward import forward

    forward(connect(), job_id, ports, rank)


@app.command("ssh-config")
def ssh_config() -> None:
    """Print the lines for ~/.ssh/config with which ssh, scp and editors reach gangline-ID."""
    from gangline.cli.interactive import openssh

    print(openssh.ssh_config())


@app.command("ssh-proxy", hidden=True)
def ssh_proxy(host: str, keys: Annotated[bool, Option("--keys")] = False) -> None:
    """What the lines of `ssh-config` run."""
    from gangline.cli.interactive import openssh

    openssh.save_keys(host) if keys else openssh.proxy(host)


@app.command()
def step(
    command: _Command,
    ranks: Annotated[int | None, Option(metavar="N", help="How many processes.")] = None,
    gpus: Annotated[int | None, Option(metavar="N", help="Their GPUs in all.")] = None,
    per_host: Annotated[bool, Option("--per-host", help="One process on each host.")] = False,
    raw: Annotated[bool, Option("--raw", help="Omit the [RANK] prefix.")] = False,
) -> None:
    """Inside a job with --script: start ranks on the gang's hosts, and exit with their code."""
    # Inside such a job, `main` has already handed the command on.
    raise InvalidRequestError("`gangline step` works only inside a job that has --script")
