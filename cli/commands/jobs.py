"""Commands about jobs that have been submitted."""

from typing import Annotated

import typer

from gangline.cli.following import connect, each_gang, exit_code_for
from gangline.cli.options import AsJson, moment
from gangline.cli.render.job_status import print_jobs, print_status
from gangline.cli.render.rank_output import print_output
from gangline.cli.render.stacks import stack_lines
from gangline.cli.render.stderr import plain, say
from gangline.cli.render.tables import print_json
from gangline.errors import InvalidRequestError
from gangline.spec import sweeps
from gangline.units import counted

app = typer.Typer()

JobId = Annotated[int, typer.Argument(metavar="ID", min=1, help="The job's id.")]
_User = Annotated[str | None, typer.Option("--user", help="Only this user's jobs.")]
_State = Annotated[str | None, typer.Option("--state", help="Only jobs in this state.")]


@app.command("list")
def list_jobs(
    sweep: Annotated[
        int | None, typer.Argument(metavar="ID", min=1, help="Only this sweep and its members.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Show up to this many unfinished jobs, and this many finished. [default: 1000]",
        ),
    ] = None,
    user: _User = None,
    state: _State = None,
    name: Annotated[str | None, typer.Option(help="Only names that contain this.")] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="2d|DATE", help="Only jobs submitted within this period or since this date."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List jobs."""
    limit = limit or (sweeps.MAX_MEMBERS + 1 if sweep else 1000)
    listing = connect().jobs(
        limit, user, state, sweep, name, None if since is None else moment("--since", since)
    )
    if not sweep and sum(job.ended_at is None for job in listing.jobs) == limit:
        say(f"showing only {counted(limit, 'unfinished job')}; raise --limit if there are more")
    if as_json:
        print_json(listing)
    else:
        print_jobs(listing.jobs)


@app.command()
def status(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's state, command, hosts, devices and timeline."""
    api = connect()
    job = api.status(job_id, with_fields=True)
    if as_json:
        print_json(job)
    else:
        members = api.jobs(len(job.members) + 1, sweep=job.id).jobs[1:] if job.members else ()
        print_status(job, members)


@app.command()
def why(job_id: JobId, as_json: AsJson = False) -> None:
    """Say what a job is waiting for. With --json, also why each host was passed over."""
    answer = connect().why(job_id)
    if as_json:
        print_json(answer)
    else:
        print(plain(answer.reason))


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")
    ] = False,
    rank: Annotated[int | None, typer.Option(min=0, help="Only this rank's output.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only this attempt's output.")] = None,
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only each rank's last N lines.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Omit the [RANK] prefix.")] = False,
) -> None:
    """Print a job's output, with each line prefixed by its rank."""
    api = connect()
    for job in each_gang(api, api.status(job_id), raw):
        ranks = max((a.hosts[-1].ranks[-1] + 1 for a in job.attempts), default=None)
        if rank is not None and ranks is not None and rank >= ranks:
            raise InvalidRequestError(f"job {job.id} has no rank {rank}; its last is {ranks - 1}")
        if attempt and attempt > len(job.attempts) and (job.ended_at or not follow):
            say(f"job {job.id} has had {counted(len(job.attempts), 'attempt')}")
        print_output(api.logs(job.id, follow, rank, attempt, tail), raw or job.script)


@app.command()
def wait(job_id: JobId) -> None:
    """Wait for a job to end. Exits 0 only if it succeeded."""
    raise typer.Exit(exit_code_for(connect().wait(job_id)))


@app.command()
def cancel(
    job_ids: Annotated[list[int] | None, typer.Argument(metavar="ID", min=1)] = None,
    user: _User = None,
    state: _State = None,
    force: Annotated[
        bool, typer.Option("--force", help="Skip the grace period, even of a job that is stopping.")
    ] = False,
) -> None:
    """Stop or dequeue jobs. Without ids, cancel the jobs that match --state and --user.

    --user defaults to you.
    """
    api = connect()
    if bool(job_ids) == bool(user or state):
        raise InvalidRequestError("give either ids, or --user or --state")
    if not job_ids:
        say(f"cancelled {counted(len(api.cancel_matching(user, state, force)), 'job')}")
    for job in (api.cancel(job_id, force) for job_id in job_ids or ()):
        if job.state in ("succeeded", "failed"):
            say(f"job {job.id} had already {job.state}")


@app.command()
def requeue(job_id: JobId) -> None:
    """Stop a job gracefully and queue it again, or a sweep's running members.

    It keeps its place in the queue, its retries and the jobs that come after it.
    """
    job = connect().requeue(job_id)
    say(f"requeueing {'the running members of sweep' if job.members else 'job'} {job.id}")


@app.command()
def stacks(job_id: JobId, as_json: AsJson = False) -> None:
    """Show where each rank of your own running job is in its Python code, the odd ones first."""
    taken = connect().stacks(job_id)
    if as_json:
        print_json(taken)
    else:
        print(*map(plain, stack_lines(taken)), sep="\n")


@app.command()
def retry(job_id: JobId) -> None:
    """Run a failed or cancelled job again, or a sweep's failed members. It keeps its id.

    The values of its --secret variables are taken anew from your environment.
    """
    print(connect().retry(job_id).id)


@app.command()
def schema() -> None:
    """Print the JSON Schema of job files, for an editor."""
    from gangline.spec.json_schema import job_file_schema

    print_json(job_file_schema())


@app.command()
def update(
    job_id: JobId,
    priority: Annotated[int | None, typer.Option(help="Only admins can raise it.")] = None,
    time_limit: Annotated[str | None, typer.Option(metavar="TIME")] = None,
) -> None:
    """Change an unfinished job's priority or time limit."""
    if priority is None and time_limit is None:
        raise InvalidRequestError("give --priority or --time-limit")
    connect().update(job_id, priority, time_limit)
