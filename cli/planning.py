"""Commands about how the cluster is shared."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gangline.cli.jobs import JobId, connect
from gangline.cli.terminal import AsJson, duration, print_json, print_table
from gangline.errors import InvalidRequestError
from gangline.units import format_seconds

app = typer.Typer()


@app.command()
def update(
    job_id: JobId,
    priority: Annotated[int | None, Option(help="Only admins can raise it.")] = None,
    time_limit: Annotated[str | None, Option(metavar="TIME")] = None,
) -> None:
    """Change an unfinished job's priority or time limit."""
    if priority is None and time_limit is None:
        raise InvalidRequestError("give --priority or --time-limit")
    connect().update(job_id, priority, time_limit)


@app.command()
def usage(as_json: AsJson = False) -> None:
    """Show who has used what."""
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
def simulate(
    trace: Annotated[Path, Argument(metavar="TRACE.csv", help="job,user,submit_s,duration_s,gpus")],
    nodes: Annotated[int, Option(min=1, max=100_000)],
    gpus_per_node: Annotated[int, Option(min=1, max=1024)] = 8,
    preemptible: Annotated[bool, Option("--preemptible", help="Make every job so.")] = False,
    restart_cost: Annotated[str, Option(metavar="TIME", help="For each preemption.")] = "120s",
    limits: Annotated[Path | None, Option(metavar="FILE", help="As `serve` reads it.")] = None,
    schedule: Annotated[Path | None, Option(metavar="OUT.csv")] = None,
    plot: Annotated[Path | None, Option(metavar="OUT.png")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a trace through the real scheduler in virtual time."""
    from gangline.framework import replay_report, simulator
    from gangline.framework.limits_file import read_limits
    from gangline.framework.trace import read_trace

    if trace.resolve() in [path.resolve() for path in (schedule, plot) if path]:
        raise InvalidRequestError(f"that would overwrite the trace {trace}")
    scenario = simulator.Scenario(
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        preemptible=preemptible,
        restart_cost_s=duration("--restart-cost", restart_cost, may_be_zero=True),
        limits=read_limits(limits) if limits else None,
    )
    runs = simulator.simulate(read_trace(trace), scenario)
    summary = replay_report.summarise(runs, scenario)
    if as_json:
        print_json(summary)
    else:
        waits = {
            "mean wait": summary.mean_wait_s,
            "99th percentile wait": summary.p99_wait_s,
            "worst wait": summary.worst_wait_s,
            f"worst wait of {gpus_per_node}+ GPUs": summary.worst_gang_wait_s,
        }
        rows = [(name, f"{s:.0f} s ({format_seconds(s)})") for name, s in waits.items()]
        rows += [
            ("utilisation", f"{summary.utilisation:.1%}"),
            ("preemptions", str(summary.preemptions)),
        ]
        print_table(("jobs", str(summary.jobs)), rows)
    try:
        if schedule:
            replay_report.write_schedule(runs, schedule)
        if plot:
            replay_report.plot(runs, scenario, plot)
    except (OSError, ValueError) as error:
        raise InvalidRequestError(f"cannot write the result: {error}") from None
