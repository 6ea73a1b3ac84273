"""Measure wait times on production traces, as ratios to the wait times under EASY backfill.

Run 0 replays each trace unchanged. Each further run adds a random time of up to 30 s to every
duration, because the result of a single replay is sensitive to such small changes.
"""

import argparse
import random
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

from easy import easy_waits

from gangline.framework.simulation.report import waits
from gangline.framework.simulation.simulator import Scenario, simulate
from gangline.framework.simulation.trace import read_trace

NODES = {"philly-ee9e8c": 64, "philly-7f04ca": 32, "itp-03": 24, "helios-vcvGl": 20}


def figures(by_job):
    """The mean wait, and the worst wait of a gang of 8 or more GPUs.

    Each is at least one second, so that the ratio is defined even if no job waits.
    """
    worst = max(wait for job, wait in by_job.items() if job.gpus >= 8)
    return max(1, fmean(by_job.values())), max(1, worst)


def replay(path, nodes, run):
    """Return (mean wait, worst gang wait, seconds to replay) for each of three schedulers.

    They are EASY, Gangline with no job preemptible, and Gangline with every job preemptible.
    """
    noise = random.Random(run)
    trace = [
        replace(job, duration_s=job.duration_s + (noise.randint(0, 30) if run else 0))
        for job in read_trace(path)
    ]
    results = [(*figures(easy_waits(trace, nodes)), 0)]
    for preemptible in (False, True):
        began = time.process_time()
        runs = simulate(trace, Scenario(nodes=nodes, preemptible=preemptible))
        results.append((*figures(waits(runs)), time.process_time() - began))
    return results


def report(folder, label, scale, runs):
    with ProcessPoolExecutor() as pool:
        futures = {
            name: [
                pool.submit(replay, folder / f"{name}.csv", round(nodes * scale), n) for n in runs
            ]
            for name, nodes in NODES.items()
        }
    for mode, kind in ((1, "none preemptible"), (2, "all preemptible")):
        print(f"{label}, {kind}: mean wait, worst gang wait, longest replay")
        rows = []
        for name, replays in futures.items():
            results = [each.result() for each in replays]
            rows.append(
                [sum(r[mode][k] for r in results) / sum(r[0][k] for r in results) for k in (0, 1)]
            )
            seconds = max(result[mode][2] for result in results)
            print(f"  {name:15} {rows[-1][0]:.2f}  {rows[-1][1]:.2f}  {seconds:.0f} s")
        means = (f"{geometric_mean(column):.2f}" for column in zip(*rows, strict=True))
        print(f"  {'geometric mean':15} {'  '.join(means)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"with a CSV file for each of {', '.join(NODES)}")
    traces = parser.parse_args().folder
    report(traces, "as recorded", 1, [0])
    report(traces, "perturbed", 1, [1, 2, 3])
    report(traces, "10% fewer nodes", 0.9, [0, 1])
    report(traces, "15% more nodes", 1.15, [0, 1])
