"""Measure what a cached image adds to a launch on real Mesos, and how long its first pull takes.

The image and its registry are those of the tests, so run this with PYTHONPATH=tests.
"""

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from gangline.localcluster.cluster import cpu_agents
from support.image_clusters import image_env
from support.images import Layout
from support.installation import site_on_mesos
from support.registries import Registry

RANK = ["python", "-IS", "-c", "import time; print(time.time())"]


def launch_s(site, *flags):
    """From the start of `gangline submit` until the later of two ranks on two agents runs."""
    began = time.time()
    job = int(site.run("submit", "--gpus=2", "--hosts=2", *flags, "--", *RANK).stdout)
    assert site.api.wait(job).state == "succeeded"
    return max(map(float, site.output(job).values())) - began


def measure(folder, samples):
    layout = Layout(folder / "layout")
    agents = [
        replace(agent, executor_env=agent.executor_env | image_env(folder / f"cache-{n}"))
        for n, agent in enumerate(cpu_agents([1, 1]))
    ]
    with (
        Registry(folder / "registry", "password") as registry,
        site_on_mesos(folder, agents) as site,
    ):
        image = f"--image={registry.push(layout, layout.image('python'))}"
        site.env |= registry.docker_config(folder / "docker")
        site.env["PATH"] = f"{Path(sys.executable).parent}:{site.env['PATH']}"
        launch_s(site)
        print(f"with the hosts' check and the pull: {launch_s(site, image):.1f} s")
        pairs = [(launch_s(site), launch_s(site, image)) for _ in range(samples)]
    plain, cached = (1000 * statistics.median(each) for each in zip(*pairs, strict=True))
    print(f"no image: {plain:.0f} ms; cached: {cached:.0f} ms; it adds {cached - plain:.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=15)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), parser.parse_args().samples)
