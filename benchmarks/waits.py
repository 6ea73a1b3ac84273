"""Measure waits over an ensemble of production traces, as ratios to those under EASY backfill.

That EASY is told every job's exact duration. A real one knows only the time limits, so EASY with
those, and with none, is measured too.
"""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

from easy import easy_waits
from shaken_traces import DAY, shaken

from gangline.framework.simulation.report import waits
from gangline.framework.simulation.simulator import Scenario, simulate
from gangline.framework.simulation.trace import read_trace

ENSEMBLE = """
    philly-ee9e8c.csv 58 64 74
    philly-7f04ca.csv 26 29 32
    itp-03.csv 22 24 28
    helios-vcvGl.csv 19 20 23
"""
GOALS = {"no limits": (1.1, 1.3), "limits": (0.9, 1.35), "all preemptible": (0.5, 1.5)}


def figures(by_job):
    """The mean wait, and the worst of a gang of 8 or more GPUs.

    They get 1 and 10 minutes added, so that ratios between trifling waits do not count.
    """
    worst = max((wait for job, wait in by_job.items() if job.gpus >= 8), default=0)
    return fmean(by_job.values()) + 60, worst + 600


def replay(path, nodes, seed):
    """Each scheduler's two ratios, and how many seconds its replay took."""
    limited = shaken(read_trace(path), nodes, seed)
    plain = [replace(job, time_limit_s=None) for job in limited]
    schedulers = {
        "no limits": lambda: waits(simulate(plain, Scenario(nodes=nodes))),
        "limits": lambda: waits(simulate(limited, Scenario(nodes=nodes))),
        "all preemptible": lambda: waits(simulate(plain, Scenario(nodes=nodes, preemptible=True))),
        "EASY, no limits": lambda: easy_waits(plain, nodes, lambda job: 60 * DAY),
        "EASY, limits": lambda: easy_waits(limited, nodes, lambda job: job.time_limit_s),
    }
    mean, worst = figures(easy_waits(plain, nodes, lambda job: job.duration_s))
    results = {}
    for name, scheduler in schedulers.items():
        began = time.process_time()
        own_mean, own_worst = figures(scheduler())
        results[name] = own_mean / mean, own_worst / worst, time.process_time() - began
    return results


def report(folder, ensemble, seeds):
    cases = [
        (folder / name, int(nodes), seed)
        for name, *sizes in filter(None, map(str.split, ensemble.splitlines()))
        for nodes in sizes
        for seed in seeds
    ]
    rows = defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor() as pool:
        for case, results in zip(cases, pool.map(replay, *zip(*cases, strict=True)), strict=True):
            for name, result in results.items():
                rows[name][case[0].stem].append(result)
    for name, by_trace in rows.items():
        print(f"{name}: mean wait / worst gang's wait")
        ratios = {
            trace: [geometric_mean(each[k] for each in results) for k in (0, 1)]
            for trace, results in by_trace.items()
        }
        ratios["geometric mean"] = list(map(geometric_mean, zip(*ratios.values(), strict=True)))
        for label, (mean, worst) in (
            ratios | ({"goal": GOALS[name]} if name in GOALS else {})
        ).items():
            print(f"  {label:15} {mean:.2f} / {worst:.2f}")
        slowest_s = max(each[2] for results in by_trace.values() for each in results)
        print(f"  the slowest replay took {slowest_s:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the traces' CSV files")
    parser.add_argument("--ensemble", type=Path, help="a file with lines of TRACE.csv NODES...")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    report(
        options.folder,
        options.ensemble.read_text() if options.ensemble else ENSEMBLE,
        options.seeds,
    )
