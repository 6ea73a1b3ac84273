"""Waits on production traces, as ratios to EASY backfill's.

Run 0 replays each trace as it is. Each further run adds up to 30 s to every duration, because one
replay is sensitive to such small changes.
"""

import argparse
import random
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

from easy import easy_waits

from gangline.framework.replay_report import waits
from gangline.framework.simulator import Scenario, simulate
from gangline.framework.trace import read_trace

NODES = {"philly-ee9e8c": 64, "philly-7f04ca": 32, "itp-03": 24, "helios-vcvGl": 20}


def figures(by_job):
    return fmean(by_job.values()), max(wait for job, wait in by_job.items() if job.gpus >= 8)


def replay(path, nodes, run):
    """(mean wait, worst gang wait, seconds to replay) for EASY, then ours in both modes."""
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"with a CSV file for each of {', '.join(NODES)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of each cluster's size")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        futures = {
            name: [
                pool.submit(
                    replay, options.folder / f"{name}.csv", round(nodes * options.scale), run
                )
                for run in range(options.runs)
            ]
            for name, nodes in NODES.items()
        }
    for mode, label in ((1, "none preemptible"), (2, "all preemptible")):
        print(f"{label}: mean wait, worst gang wait, longest replay")
        rows = []
        for name, runs in futures.items():
            results = [run.result() for run in runs]
            rows.append(
                [sum(r[mode][k] for r in results) / sum(r[0][k] for r in results) for k in (0, 1)]
            )
            seconds = max(result[mode][2] for result in results)
            print(f"  {name:15} {rows[-1][0]:.2f}  {rows[-1][1]:.2f}  {seconds:.0f} s")
        means = (f"{geometric_mean(column):.2f}" for column in zip(*rows, strict=True))
        print(f"  {'geometric mean':15} {'  '.join(means)}")


if __name__ == "__main__":
    main()
