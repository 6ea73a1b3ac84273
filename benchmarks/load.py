"""Measure a server under load, on real Mesos and over real HTTP.

The store holds a year of finished jobs and a long queue. Followers read the output of running jobs,
dashboards refresh, and one of the four agents is frozen. Meanwhile `list`, `status`, `submit` and
`cancel` are sent on a schedule that does not wait for answers, and each is timed from when it was
due. Each kind of request is also timed alone, on this history and on a tenth of it.
"""

import argparse
import contextlib
import gc
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import environ
from pathlib import Path
from random import Random
from urllib.parse import parse_qsl

import psutil
from history import FORMER_USER, NEWEST_ENDED_AGO_S, USERS, fill, job_fields

from gangline.client.api import Api
from gangline.errors import GanglineError
from gangline.localcluster.cluster import LocalCluster, cpu_agents

GANGLINE = Path(sys.executable).with_name("gangline")
AGENTS, GPUS_PER_AGENT, FROZEN_HOST = 4, 5, "gpu-1"
CALLS_PER_S = {"list": 2, "status": 4, "submit": 4, "cancel": 4}
REFRESH_S = 2  # as in dashboard/app.js
FREEZE_AFTER_S = 5
# Every filter fills this many rows from either history, so the answers are of equal size.
FILTERED_ROWS = 100


class Server:
    """A running `gangline serve`, and the calls that its users make."""

    def __init__(self, process, home, cluster, history):
        self.process, self.home = psutil.Process(process.pid), home
        self.cluster, self.history = cluster, history
        began = time.monotonic()
        wait_until(lambda: process.poll() is not None or (home / "url").exists(), "the server")
        if process.poll() is not None:
            sys.exit(f"the server stopped:\n{(home / 'serve.log').read_text()}")
        self.startup_s = time.monotonic() - began
        self.owner = Api((home / "url").read_text(), (home / "token").read_text())
        self.users = {user: self.sign_in(user) for user in USERS}
        self._random = Random(1)
        self._uncancelled = self._random.sample(history.pending, len(history.pending))
        for job in history.printers:
            wait_until(lambda job=job: self.owner.status(job).state == "running", f"job {job}")

    def sign_in(self, user, admin=False):
        body = {"user": user, "admin": admin}
        answer = self.owner.connection.request("POST", "/v1/tokens", dict, body)
        return Api(self.owner.connection.url, answer["token"])

    def list(self):
        """Not parsed here, where that would delay the timing of every other call."""
        get(self.users[self._random.choice(USERS)], "/v1/jobs?limit=1000")

    def status(self, jobs=None):
        jobs = jobs or self._random.choice((self.history.pending, self.history.finished))
        job, user = self._random.choice(jobs)
        self.users.get(user, self.owner).status(job, with_fields=True)

    def submit(self):
        user = self._random.choice(USERS)
        self.users[user].submit(job_fields(self._random, user, login=0))

    def cancel(self):
        job, user = self._uncancelled.pop()
        if (state := self.users[user].cancel(job).state) != "cancelled":
            raise GanglineError(f"a cancelled job is {state}")

    def peak_memory_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) >> 10


@contextlib.contextmanager
def serving(finished, pending):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        agents = cpu_agents([GPUS_PER_AGENT] * AGENTS)
        cluster = stack.enter_context(LocalCluster(folder / "mesos", agents))
        home = folder / "home"
        home.mkdir(mode=0o700)
        printers = AGENTS * GPUS_PER_AGENT
        history = fill(home / "jobs.db", finished, pending, printers, cluster.agents[-1].address)
        flags = ["--port=0", "--master", cluster.address, "--credential", cluster.credential_file]
        # The history has no output, so let all of it count as expired.
        flags.append(f"--keep-logs={NEWEST_ENDED_AGO_S // 2}s")
        log = stack.enter_context((home / "serve.log").open("w"))
        env = environ | {"GANGLINE_HOME": str(home)}
        process = subprocess.Popen([GANGLINE, "serve", *flags], env=env, stderr=log)
        stack.enter_context(process)
        stack.callback(process.kill)
        yield Server(process, home, cluster, history)
        if "Traceback" in (text := (home / "serve.log").read_text()):
            print("The server logged an error:", text[text.index("Traceback") :][:3000])


def wait_until(condition, what):
    deadline = time.monotonic() + 180
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"{what} did not start within 3 minutes")
        time.sleep(0.1)


class Load:
    def __init__(self, server):
        self.server, self.over = server, threading.Event()
        self.seconds, self.errors = defaultdict(list), Counter()
        self.heard_at = {}
        """By follower of an agent that works, when it last got output."""

    def run(self, seconds, followers, dashboards):
        server, printers = self.server, self.server.history.printers
        # Only admins can read the owner's jobs.
        admins = [server.sign_in(f"admin{number}", admin=True) for number in range(len(printers))]
        hosts = {job: server.owner.status(job).attempts[-1].hosts[0].host for job in printers}
        for number in range(followers):
            job, admin = printers[number % len(printers)], admins[number // 10 % len(admins)]
            if hosts[job] != FROZEN_HOST:
                self.heard_at[number] = 0
            self._in_background(self._follow, number, admin, job)
        for number in range(dashboards):
            self._in_background(self._show_dashboard, number, dashboards)
        wait_until(lambda: all(self.heard_at.values()), "the followers' output")
        self.seconds.clear()
        agent = next(each for each in server.cluster.agents if each.folder.name == FROZEN_HOST)
        freeze = partial(agent.process.send_signal, signal.SIGSTOP)
        began = time.monotonic()
        with ThreadPoolExecutor(500) as pool:
            for at, name in schedule(seconds):
                time.sleep(max(0, began + at - time.monotonic()))
                if name == "freeze":
                    freeze()
                else:
                    pool.submit(self._time, name, getattr(server, name), began + at)
            silent = sum(at < time.monotonic() - 5 for at in self.heard_at.values())
            self.over.set()
        if silent:
            self.errors["followers of working agents that had heard nothing for 5 s"] = silent

    def _in_background(self, call, *arguments):
        threading.Thread(target=call, args=arguments, daemon=True).start()

    def _time(self, name, call, due_at):
        try:
            call()
        except Exception as error:
            self.errors[f"{name}: {error}"] += 1
        self.seconds[name].append(time.monotonic() - due_at)

    def _follow(self, number, admin, job):
        """As `gangline logs --follow` does. Each line starts with the time of its printing."""
        api = Api(admin.connection.url, admin.connection.token)
        api.on_outage = self._note_outage
        try:
            for chunk in api.logs(job, follow=True):
                if self.over.is_set():
                    return
                if chunk and chunk.data.endswith(b"/s\n") and number in self.heard_at:
                    self.heard_at[number] = time.monotonic()
                    with contextlib.suppress(ValueError):  # The chunk began within a line.
                        printed_at = float(chunk.data.splitlines()[-1].split()[0])
                        self.seconds["output's delay"].append(time.time() - printed_at)
        except GanglineError as error:
            self.errors[f"follow: {error}"] += 1

    def _note_outage(self, error):
        if self.over.is_set():
            raise error
        self.errors[f"follow: {error}"] += 1

    def _show_dashboard(self, number, dashboards):
        """Most show the cluster. Like a browser, send a page's requests at once, then pause."""
        job = self.server.history.printers[-1]
        lists = [f"/ui/jobs?state={state}&rows=20" for state in ("pending", "launched", "ended")]
        pages = {
            3: [f"/v1/jobs/{job}", f"/ui/use/{job}"],
            5: ["/ui/jobs?text=llama-12"],
            7: ["/ui/host?name=gpu-2"],
        }
        paths = ["/ui/status", *pages.get(number % 10, ["/ui/map", *lists])]
        fetch = partial(get, self.server.users[USERS[number % len(USERS)]])
        time.sleep(REFRESH_S * number / dashboards)
        with ThreadPoolExecutor(len(paths)) as pool:
            while not self.over.is_set():
                self._time("dashboard", lambda: list(pool.map(fetch, paths)), time.monotonic())
                self.over.wait(REFRESH_S)


def get(api, target):
    path, _, query = target.partition("?")
    return api.connection.send("GET", path, **dict(parse_qsl(query)))


def schedule(seconds):
    """(time, name) of each call. Each falls anywhere in its own slot, so calls do collide."""
    random = Random(2)
    calls = [
        ((slot + random.random()) / rate, name)
        for name, rate in CALLS_PER_S.items()
        for slot in range(seconds * rate)
    ]
    return sorted([*calls, (FREEZE_AFTER_S, "freeze")])


def measure_load(server, options):
    gc.freeze()  # Or this script's own collections would be timed.
    load, processes = Load(server), (server.process, psutil.Process())
    began, before = time.monotonic(), [sum(each.cpu_times()[:2]) for each in processes]
    try:
        load.run(options.seconds, options.followers, options.dashboards)
    finally:
        load.over.set()
    elapsed_s = time.monotonic() - began
    cores = [
        (sum(p.cpu_times()[:2]) - s) / elapsed_s for p, s in zip(processes, before, strict=True)
    ]
    print(
        f"{options.finished:,} finished and {options.pending:,} pending jobs, {options.followers} "
        f"followers, {options.dashboards} dashboards and a frozen agent, for {options.seconds} s"
    )
    print(f"  {'':16}{'count':>7}{'median':>10}{'99%':>10}{'slowest':>10}")
    for name in (*CALLS_PER_S, "dashboard", "output's delay"):
        if seconds := sorted(load.seconds[name]):
            picks = (statistics.median(seconds), seconds[len(seconds) * 99 // 100], seconds[-1])
            print(f"  {name:16}{len(seconds):7}", *(f"{1000 * each:6.0f} ms" for each in picks))
    store_bytes = sum(path.stat().st_size for path in server.home.glob("jobs.db*"))
    print(f"  server: {server.peak_memory_mib()} MiB at its peak, {cores[0]:.2f} cores")
    print(f"  start-up: {server.startup_s:.1f} s; store: {store_bytes >> 20} MiB")
    print(f"  this script: {cores[1]:.2f} cores; errors: {load.errors.total()}")
    for error, count in load.errors.most_common(10):
        print(f"  {count:7} of {error}")
    return not load.errors


def time_each_request(server, samples):
    """By kind of request, its median time in seconds on a server that has nothing else to do."""
    api, owner, history = server.users[USERS[0]], server.owner, server.history
    rows, two_days_ago = partial(api.jobs, FILTERED_ROWS), time.time() - 2 * 86400
    calls = {
        "list": server.list,
        "list --user": partial(rows, user=USERS[1]),
        "list --user, long gone": partial(rows, user=FORMER_USER),
        "list --user, unknown": partial(rows, user="nobody"),
        "list --state failed": partial(rows, state="failed"),
        "list --state pending": partial(rows, state="pending"),
        "list --user --state": partial(rows, user=FORMER_USER, state="running"),
        "list --since": partial(rows, since=two_days_ago),
        "list --since, no match": partial(rows, since=time.time() + 86400),
        "list --name": partial(rows, name="llama"),
        "list --name, no match": partial(rows, name="no such name"),
        "list --name, 2 letters": partial(rows, name="zq"),
        "list --name, as admin": partial(owner.jobs, FILTERED_ROWS, name="no such name"),
        "list SWEEP": partial(api.jobs, 10_001, sweep=history.finished_sweep),
        "status, finished": partial(server.status, history.finished),
        "status, pending": partial(server.status, history.pending),
        "why": partial(api.why, history.pending[-1][0]),
        "logs, finished": lambda: list(owner.logs(history.short_job)),
        "logs, running": lambda: list(owner.logs(history.printers[0], tail=10)),
        "usage": api.usage,
        "cluster": api.cluster,
        "metrics": partial(get, api, "/metrics"),
        "submit": server.submit,
        "cancel": server.cancel,
    }
    seconds = defaultdict(list)
    for _ in range(samples):
        for name, call in calls.items():
            began = time.monotonic()
            call()
            seconds[name].append(time.monotonic() - began)
    return {name: statistics.median(each) for name, each in seconds.items()}


def compare(short, long, finished):
    print(f"{'Finished jobs':26}{finished // 10:10,}{finished:10,}")
    for name, seconds in long.items():
        times = f"{1000 * short[name]:7.1f} ms{1000 * seconds:7.1f} ms"
        print(f"  {name:24}{times}{seconds / short[name]:6.1f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--finished", type=int, default=200_000)
    parser.add_argument("--pending", type=int, default=20_000)
    parser.add_argument("--followers", type=int, default=200)
    parser.add_argument("--dashboards", type=int, default=10)
    parser.add_argument("--seconds", type=int, default=150, help="of load; 0 leaves it out")
    parser.add_argument(
        "--samples", type=int, default=15, help="of each request; 0 leaves them out"
    )
    options = parser.parse_args()
    if options.pending < 2 * (options.seconds * CALLS_PER_S["cancel"] + options.samples):
        parser.error("--pending is too few for the jobs that will be cancelled")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with serving(options.finished, options.pending) as server:
        long = time_each_request(server, options.samples)
        faultless = not options.seconds or measure_load(server, options)
    if long:
        with serving(options.finished // 10, options.pending) as server:
            compare(time_each_request(server, options.samples), long, options.finished)
    sys.exit(not faultless)


if __name__ == "__main__":
    main()
