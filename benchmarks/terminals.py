"""Measure a keystroke's echo, a pipe's speed and a step's start, on real Mesos with two agents.

It uses the tests' helpers, so run it with PYTHONPATH=tests.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from gangline.localcluster.cluster import cpu_agents
from support.installation import shell, site_on_mesos
from support.terminals import Keyboard

KEYS, PIPED_MIB = 500, 200
NOW = "date +%s.%N"


def echo_ms(site):
    """From a key's press until its echo, through both terminals and the server."""
    seconds = []
    with Keyboard(site, "run", "-it", "--", *shell("echo ready; cat")) as keyboard:
        keyboard.delayafterread = None
        keyboard.expect_exact("ready")
        for _ in range(KEYS):
            time.sleep(0.005)
            began = time.perf_counter()
            keyboard.send("x")
            keyboard.expect_exact("x")
            seconds.append(time.perf_counter() - began)
    site.clear()
    return 1000 * statistics.median(seconds), 1000 * statistics.quantiles(seconds, n=100)[-1]


def pipe_mib_per_s(site):
    job = site.reach(site.submit(["sleep", "600"]), "running").id
    began = time.perf_counter()
    command = ("head", "-c", f"{PIPED_MIB}M", "/dev/zero")
    site.run("exec", "-i", job, "--", *command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    site.clear()
    return PIPED_MIB / seconds


def step_starts_ms(site):
    """From `gangline step` until its last rank runs, for a script's first line and its second."""
    step = f"echo $({NOW}) $(gangline step --raw -- {NOW})"
    (printed,) = site.finish(shell(f"{step}; {step}"), script=True, gpus=8)
    rows = [list(map(float, line.split())) for line in printed.splitlines()]
    return [1000 * (max(ranks) - asked) for asked, *ranks in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=9)
    samples = parser.parse_args().samples
    with (
        tempfile.TemporaryDirectory() as folder,
        site_on_mesos(Path(folder), cpu_agents([4, 4])) as site,
    ):
        print("a keystroke's echo: median {:.1f} ms, 99% within {:.1f} ms".format(*echo_ms(site)))
        print(f"a pipe: {pipe_mib_per_s(site):.0f} MiB/s")
        first, later = zip(*(step_starts_ms(site) for _ in range(samples)), strict=True)
        for name, each in (("a script's first step", first), ("a later step", later)):
            print(f"{name}: median {statistics.median(each):.0f} ms, slowest {max(each):.0f} ms")
