"""Summarise, export and plot the results of a simulation."""

import csv
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from gangline.errors import GanglineError
from gangline.framework.simulation.simulator import Run, Scenario
from gangline.framework.simulation.trace import TracedJob


@dataclass(frozen=True, kw_only=True)
class Summary:
    jobs: int
    mean_wait_s: float
    p99_wait_s: float
    worst_wait_s: float
    worst_gang_wait_s: float
    """The longest wait among jobs that need at least a whole node's GPUs."""
    utilisation: float
    """Measured from the first submit to the last, or to the last finish if all came at once."""
    preemptions: int


def waits(runs: Sequence[Run]) -> dict[TracedJob, float]:
    """Each job's wait: its finish time minus its submit time and its duration."""
    return {run.job: max(0, run.end_s - run.job.submit_s - run.job.duration_s) for run in runs}


def summarise(runs: Sequence[Run], scenario: Scenario) -> Summary:
    by_job = waits(runs)
    ordered = sorted(by_job.values())
    first, last = min(job.submit_s for job in by_job), max(job.submit_s for job in by_job)
    last = last if last > first else runs[-1].end_s
    busy = sum(run.gpus * max(0, min(run.end_s, last) - run.start_s) for run in runs)
    gangs = (wait for job, wait in by_job.items() if job.gpus >= scenario.gpus_per_node)
    return Summary(
        jobs=len(by_job),
        mean_wait_s=fmean(ordered),
        p99_wait_s=ordered[math.ceil(0.99 * len(ordered)) - 1],
        worst_wait_s=ordered[-1],
        worst_gang_wait_s=max(gangs, default=0),
        utilisation=busy / (scenario.nodes * scenario.gpus_per_node * (last - first) or 1),
        preemptions=len({(run.job, run.start_s) for run in runs}) - len(by_job),
    )


def write_schedule(runs: Sequence[Run], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(("job", "start_s", "end_s", "node", "gpus"))
        for run in sorted(runs, key=lambda run: (run.start_s, run.node)):
            start, end = (f"{at:.3f}".rstrip("0").rstrip(".") for at in (run.start_s, run.end_s))
            rows.writerow((run.job.name, start, end, run.node, run.gpus))


def plot(runs: Sequence[Run], scenario: Scenario, path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise GanglineError("--plot needs matplotlib; `pip install matplotlib`") from None
    by_job = waits(runs)
    figure = Figure(figsize=(9, 6), layout="constrained")
    use, waiting = figure.subplots(2, sharex=True)
    began = min(job.submit_s for job in by_job)
    steps = sorted(step for r in runs for step in ((r.start_s, r.gpus), (r.end_s, -r.gpus)))
    days = [(at - began) / 86400 for at, _ in steps]
    use.fill_between(days, list(itertools.accumulate(gpus for _, gpus in steps)), step="post")
    use.set(ylabel="GPUs in use", ylim=(0, scenario.nodes * scenario.gpus_per_node))
    for gangs, label in ((False, "smaller jobs"), (True, "gangs of a node or more")):
        jobs = [job for job in by_job if (job.gpus >= scenario.gpus_per_node) == gangs]
        submitted = [(job.submit_s - began) / 86400 for job in jobs]
        waiting.scatter(submitted, [by_job[job] / 3600 for job in jobs], s=6, label=label)
    waiting.set(xlabel="days", ylabel="wait (hours), by submit time")
    waiting.legend()
    figure.savefig(path, dpi=100)
