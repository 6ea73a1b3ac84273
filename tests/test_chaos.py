"""Push gangs through real Mesos while its parts fail at random: `make chaos [SEED=N] [GANGS=N]`."""

import contextlib
import os
import random
import time
from collections import Counter

import psutil
import pytest

from gangline.localcluster.cluster import Agent, LocalCluster
from support.faults import QUICK_PINGS, SharedFolder
from support.gpus import Machine, nvidia
from support.havoc import Havoc
from support.rank_records import RankRecords, recording_rank
from support.waiting import alive
from support.zookeeper import zookeeper

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(7200)]

GANGS, SEED = int(os.environ.get("GANGS", 1000)), int(os.environ.get("SEED", 1))
HOSTS, GPUS_PER_HOST = 4, 4
MOST_UNFINISHED = 30
HANG_EVERY = 25
PATIENCE_S = 300


class Run:
    """The users, who submit gangs, and the admin, who watches the cordons."""

    def __init__(self, site, directory, havoc):
        self._site, self._directory, self._havoc = site, directory, havoc
        self._random = random.Random(SEED)
        self.sizes = {}
        self.cordons = set()
        self.cordon_counts = Counter()

    def push_gangs(self):
        while (ended := self._ended()) < GANGS:
            while len(self.sizes) < min(GANGS, ended + MOST_UNFINISHED):
                self._submit()
            self._havoc.strike()
            goal = min(GANGS, ended + self._random.randint(3, 9))
            assert self.wait(lambda goal=goal: self._ended() >= goal), self._unfinished()

    def wait(self, condition):
        """Mend faults as they fall due. Returns whether `condition` came true in time."""
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            self._havoc.mend()
            if not self._havoc.scheduler_is_paused:
                self._watch_cordons()
                if condition():
                    return True
            time.sleep(0.4)
        return False

    def whole_cluster_works(self):
        job = self._site.submit(["true"], gpus=HOSTS * GPUS_PER_HOST, directory=self._directory)
        self.wait(lambda: self._site.api.status(job).ended_at)
        return self._site.api.status(job).state == "succeeded"

    def _submit(self):
        gpus = self._random.choice([1, 1, 2, 2, 3, 4, 6])
        hangs = len(self.sizes) % HANG_EVERY == HANG_EVERY // 2
        hung_rank = self._random.randrange(gpus) if hangs else None
        job = self._site.submit(
            recording_rank(self._random.randint(1, 8), hung_rank),
            gpus=gpus,
            hosts=2 if gpus in (2, 6) else None,
            directory=self._directory,
            retries=int(hangs),
            grace="1s",
        )
        self.sizes[job] = gpus

    def _unfinished(self):
        states = ("pending", "starting", "running")
        return {j.id: j.reason for state in states for j in self._site.api.jobs(state=state).jobs}

    def _ended(self):
        return len(self.sizes) - len(self._unfinished())

    def _watch_cordons(self):
        cordons = self._site.api.cluster().cordons
        seen = {(cordon.cause, cordon.host, cordon.device) for cordon in cordons}
        self.cordon_counts.update(cause for cause, _, _ in seen - self.cordons)
        self.cordons = seen
        self._havoc.uncordon_mended_gpus(cordons)


def agent_for(machine):
    env = machine.env | {"POCL_DEVICES": "none"}
    return Agent(GPUS_PER_HOST, cpus=16, memory_mib=32768, gpu_ids=machine.ids, executor_env=env)


def ranks_processes():
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "GANGLINE_JOB_ID" in process.environ():
                found.append(process)
    return found


def wrongly_blamed(job, hung_attempts):
    """Whether it failed, or a retry was spent on anything but a hang."""
    return job.state != "succeeded" or any(
        attempt.failure.fault == "job" and not attempt.failure.could_not_start
        for attempt in job.attempts
        if attempt.failure and (job.id, attempt.number) not in hung_attempts
    )


def test_chaos(site, drivers, tmp_path):
    began = time.monotonic()
    machines = [
        Machine(drivers, tmp_path / f"gpus-{host}", [nvidia(n + 1) for n in range(GPUS_PER_HOST)])
        for host in range(HOSTS)
    ]
    agents = [agent_for(machine) for machine in machines]
    with (
        zookeeper(tmp_path / "zk") as url,
        LocalCluster(tmp_path / "mesos", agents, zookeeper=url, master_flags=QUICK_PINGS) as mesos,
    ):
        site.set_limits(default_stall_timeout="10s", quarantine_time="3s")
        site.serve_on(mesos, "--start-timeout", "20s", "--unreachable-grace", "50s")
        shared = SharedFolder(mesos, tmp_path)
        havoc = Havoc(mesos, site, machines, shared, SEED)
        run = Run(site, shared.path, havoc)
        try:
            run.push_gangs()
        finally:
            havoc.mend(everything=True)
        jobs = [site.api.wait(job, PATIENCE_S) for job in run.sizes]
        run.wait(lambda: not run.cordons)
        left = ranks_processes()
        works = run.whole_cluster_works()
        run.wait(lambda: not any(alive(each.pid) for each in havoc.frozen_for_good))
        left += [each for each in havoc.frozen_for_good if alive(each.pid)]

    records = RankRecords(tmp_path)
    whole_runs, hung = records.whole_runs(run.sizes), records.hung_attempts()
    wrongs = {
        "lost": [job for job in run.sizes if not whole_runs[job]],
        "finished twice": [job for job, runs in whole_runs.items() if runs > 1],
        "failed for a host's fault": [job.id for job in jobs if wrongly_blamed(job, hung)],
        "devices shared": records.shared_devices(),
        "processes left": left,
        "cordons left": list(run.cordons),
        "hosts out of service": [] if works else ["a gang of all the GPUs did not run"],
    }
    attempts = sum(len(job.attempts) for job in jobs)
    seconds = round(time.monotonic() - began)
    print(f"\nseed {SEED}: {len(jobs)} gangs, {attempts} attempts, {seconds} s")
    print("faults:", dict(sorted(havoc.counts.items())) | {"rank_hung": len(hung)})
    print("cordons:", {"quarantine": 0} | run.cordon_counts)
    print("outcome:", wrongs)
    assert not any(wrongs.values())
