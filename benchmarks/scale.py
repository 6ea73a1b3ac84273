"""The core alone on a large cluster with a long queue, and how long requests hold it up."""

import argparse
import gc
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from random import Random

import held_thread

from gangline.framework.core import actions, events
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import Resources
from gangline.framework.core.state.settings import Settings
from gangline.framework.runtime.short_pauses import short_pauses
from gangline.protocol.api_types import Moment

TOTAL = Resources(8, 64_000, 512 * 1024, ((31000, 32000),))
SIZES = (1, 1, 1, 1, 2, 2, 4, 4, 8, 16)
RELEASE = "fd31358"
USERS, STEADY_GANGS = 100, 5000


class Load:
    """Offers a host's free resources when it joins, and when a task on it ends."""

    def __init__(self, agents, varied):
        self.varied = varied
        self.settings = Settings(probe_hosts=False, executor_idle_s=0)
        self.core, self.random = Scheduler(self.settings, Random(0)), Random(1)
        self.now = time.time() - 3600 * varied - 100  # It ends near the real time.
        self.hosts = {
            str(n): HostInfo(str(n), str(n), total=TOTAL, attributes={"rack": str(n // 40)})
            for n in range(agents)
        }
        self.free = dict.fromkeys(self.hosts, TOTAL)
        self.offers, self.ids, self.job_ids = {}, itertools.count(), itertools.count(1)
        self.running, self.kills, self.seconds, self.placed = deque(), [], [], 0
        self.send(events.HostsSurveyed(tuple(self.hosts.values())))
        self.send(events.Connected())

    def send(self, event):
        self.now += 0.0001
        began = time.perf_counter()
        done = self.core.handle(event, self.now)
        self.seconds.append(time.perf_counter() - began)
        started = []
        for action in done:
            if isinstance(action, actions.LaunchTasks | actions.DeclineOffers):
                for offer in map(self.offers.pop, action.offer_ids):
                    self.free[offer.host.id] += offer.resources
                for each in getattr(action, "assignments", ()):
                    self.free[action.host_id] -= each.task.resources + self.settings.executor
                    started += [each.attempt] * (each.host_index == 0)
        self.placed += len(started)
        self.running += started
        for task in (task for attempt in started for task in attempt.tasks):
            self.send(events.TaskUpdated(task.id, task.host_id, "running"))
        self.kills += [action.task_id for action in done if isinstance(action, actions.KillTask)]

    def demand(self):
        gpus = self.random.choice(SIZES)
        if not self.varied:
            return Demand(slots=gpus)
        return Demand(
            slots=gpus,
            time_limit_s=self.random.uniform(2 * 3600, 7 * 86400),
            memory_per_rank_mib=self.random.randrange(1024, 60 * 1024),
            preemptible=self.random.random() < 0.5,
        )

    def submit(self):
        user, demand = f"user{self.random.randrange(USERS)}", self.demand()
        job = Job(id=next(self.job_ids), user=user, name="", demand=demand, submitted_at=self.now)
        job.timeline.append(Moment(self.now, "submitted"))
        self.send(events.JobSubmitted(job))

    def offer(self, host_id):
        offer = Offer(str(next(self.ids)), self.hosts[host_id], self.free[host_id])
        self.offers[offer.id], self.free[host_id] = offer, Resources()
        self.send(events.OffersReceived((offer,)))

    def finish(self):
        for task in self.running.popleft().tasks:
            if task.phase != "ended":
                self.end(task, "finished")
        kills, self.kills = self.kills, []
        for task_id in kills:
            if live := self.core.live_task(task_id):
                self.end(live[1], "killed")
        for host_id in list(self.core.holds()) if kills else ():
            if self.free[host_id].gpus:  # what a REVIVE would bring back
                self.offer(host_id)

    def end(self, task, phase):
        self.free[task.host_id] += task.resources + self.settings.executor
        self.send(events.TaskUpdated(task.id, task.host_id, phase))
        self.offer(task.host_id)

    def report(self, label):
        seconds, total = sorted(self.seconds), sum(self.seconds)
        print(
            f"  {label:8}{self.placed / total:6.0f} gangs/s, {1e6 * total / len(seconds):4.0f} µs"
            f" an event, 99% within {1e3 * seconds[len(seconds) * 99 // 100]:.2f} ms,"
            f" the slowest {1e3 * seconds[-1]:.0f} ms"
        )
        self.seconds, self.placed = [], 0


@short_pauses()  # as the server runs it
def measure(agents, varied):
    kind = "that all differ, half of them preemptible" if varied else "of five shapes"
    print(f"{agents} agents, {10 * agents} queued jobs {kind}", flush=True)
    load = Load(agents, varied)
    for _ in range(10 * agents):
        load.submit()
    load.seconds = []
    for host_id in load.hosts:
        load.offer(host_id)
        while len(load.core.unfinished_jobs()) - len(load.running) < 10 * agents:
            load.submit()
    load.report("filling")
    load.random.shuffle(load.running)
    load.now += 3600 * varied  # past the minimum run time
    while load.placed < STEADY_GANGS:
        load.finish()
        load.submit()
    load.report("steady")
    print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
    return load.core


def measure_release(agents):
    """The same benchmark, as it was in the release, on the release's own core."""
    print(f"{RELEASE}:", end=" ", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(__file__).parents[1]
        archive = subprocess.check_output(["git", "-C", root, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for package in ("framework", "discovery"):
            Path(folder, package).rename(Path(folder, "gangline", package))
        program = f"from benchmarks.scale import measure; measure({agents}, False)"
        subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=50_000, metavar="AGENTS")
    largest = parser.parse_args().largest
    measure_release(10_000)
    for case in ((1000, True), (10_000, False)):
        measure(*case)
        gc.collect()
    held_thread.measure(measure(10_000, True))
    gc.collect()
    measure(largest, True)
