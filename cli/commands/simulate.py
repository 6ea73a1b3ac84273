"""`gangline simulate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gangline.cli.options import AsJson, duration
from gangline.cli.render.stderr import say
from gangline.cli.render.tables import print_json, print_table
from gangline.errors import InvalidRequestError
from gangline.units import format_seconds

app = typer.Typer()


@app.command()
def simulate(
    trace: Annotated[
        Path, Argument(metavar="TRACE.csv", help="job,user,submit_s,duration_s,gpus[,time_limit_s]")
    ],
    nodes: Annotated[int, Option(min=1, max=100_000)],
    gpus_per_node: Annotated[int, Option(min=1, max=1024)] = 8,
    preemptible: Annotated[
        bool, Option("--preemptible", help="Make every job preemptible.")
    ] = False,
    restart_cost: Annotated[
        str, Option(metavar="TIME", help="The time that a job loses with each preemption.")
    ] = "120s",
    limits: Annotated[
        Path | None, Option(metavar="FILE", help="A limits file, as for `serve`.")
    ] = None,
    schedule: Annotated[Path | None, Option(metavar="OUT.csv")] = None,
    plot: Annotated[Path | None, Option(metavar="OUT.png")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a trace through the real scheduler in virtual time."""
    from gangline.framework.runtime.limits_file import read_limits
    from gangline.framework.simulation import report, simulator
    from gangline.framework.simulation.trace import read_trace

    if trace.resolve() in [path.resolve() for path in (schedule, plot) if path]:
        raise InvalidRequestError(f"that would overwrite the trace {trace}")
    scenario = simulator.Scenario(
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        preemptible=preemptible,
        restart_cost_s=duration("--restart-cost", restart_cost, may_be_zero=True),
        limits=read_limits(limits) if limits else None,
    )
    runs = simulator.simulate(read_trace(trace, say), scenario)
    summary = report.summarise(runs, scenario)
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
            report.write_schedule(runs, schedule)
        if plot:
            report.plot(runs, scenario, plot)
    except (OSError, ValueError) as error:
        raise InvalidRequestError(f"cannot write the result: {error}") from None
