"""Push gangs through real Mesos while killing its parts at random: `make chaos [SEED=N]`."""

import contextlib
import itertools
import os
import random
import time
from collections import Counter, defaultdict

import psutil
import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.installation import shell
from support.waiting import alive, until
from support.zookeeper import zookeeper

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(3600)]

GANGS = int(os.environ.get("GANGS", 300))
# Each line is a rank's own word that it held its device at that moment.
RANK = """
me="$GANGLINE_JOB_ID $GANGLINE_ATTEMPT $RANK $GANGLINE_DEVICE_IDS $$"
say() { echo $1 $me $(date +%s.%N) >> records; }
for beat in $(seq $0); do say alive; sleep 0.2; done
say finished
"""


class Havoc:
    def __init__(self, cluster, site, seed):
        self.cluster, self.site, self.random = cluster, site, random.Random(seed)
        self.counts = Counter()

    def strike(self):
        kind = self.random.choice(["scheduler", "master", "agent", "agent", "executor", "executor"])
        if getattr(self, kind)() is not False:
            self.counts[kind] += 1

    def scheduler(self):
        self.site.stop(kill=True)
        self.site.serve()

    def master(self):
        self.cluster.wait_for_agents(len(self.cluster.agents))
        self._restart(self.cluster.master)

    def agent(self):
        self._restart(self.random.choice(self.cluster.agents))

    def executor(self):
        agent = self.random.choice(self.cluster.agents)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "gangline.executor" in process.cmdline() and str(agent.folder) in process.cwd():
                    return process.kill()
        return False

    def _restart(self, daemon):
        daemon.kill()
        daemon.start()


def test_chaos(site, tmp_path):
    seed = int(os.environ.get("SEED", 1))
    shapes, began = random.Random(seed), time.monotonic()
    with (
        zookeeper(tmp_path / "zk") as url,
        LocalCluster(tmp_path / "mesos", cpu_agents([4, 4, 4]), zookeeper=url) as cluster,
    ):
        havoc = Havoc(cluster, site.serve_on(cluster), seed)
        sizes = {}

        def ended():
            return sum(job.ended_at is not None for job in site.api.jobs().jobs)

        while (done := ended()) < GANGS:
            while len(sizes) < min(GANGS, done + 30):
                gpus = shapes.choice([1, 1, 2, 2, 3, 4, 6])
                command = [*shell(RANK), str(shapes.randint(1, 8))]
                sizes[site.submit(command, gpus=gpus, hosts=2 if gpus in (2, 6) else None)] = gpus
            havoc.strike()
            goal = min(GANGS, done + havoc.random.randint(2, 8))
            until(lambda goal=goal: ended() >= goal or time.sleep(0.2), timeout_s=600)
        jobs = site.api.jobs().jobs
        records = [line.split() for line in (tmp_path / "records").read_text().splitlines()]
        left = [pid for pid in {int(record[5]) for record in records} if alive(pid)]
        left = [pid for pid in left if "GANGLINE_JOB_ID" in psutil.Process(pid).environ()]

    finished, held = Counter(), defaultdict(lambda: defaultdict(list))
    for word, job, attempt, _, device, _, at in records:
        finished[int(job), attempt] += word == "finished"
        held[device][job, attempt].append(float(at))
    whole_runs = Counter(job for (job, _), ranks in finished.items() if ranks == sizes[job])
    faults = {
        "lost": [j for j in sizes if not whole_runs[j] or jobs[j - 1].state != "succeeded"],
        "finished twice": [job for job, runs in whole_runs.items() if runs > 1],
        "devices shared": [
            device
            for device, holders in held.items()
            for one, other in itertools.pairwise(sorted(holders.values()))
            if one[-1] >= other[0]
        ],
        "processes left": left,
    }
    attempts = sum(len(job.attempts) for job in jobs)
    seconds = round(time.monotonic() - began)
    print(
        f"\nseed {seed}: {len(jobs)} gangs, {attempts} attempts, {seconds} s;",
        f"killed {dict(havoc.counts)}; {faults}",
    )
    assert not any(faults.values())
