"""Measure launch latency, hand-over time and queue drain time on real Mesos.

The cluster has two agents with 4 devices each. The method is that of slurm_baseline.py, which this
script also runs if Slurm is installed.
"""

import argparse
import compileall
import http.client
import itertools
import json
import os
import pwd
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from gangline.client.api import Api
from gangline.localcluster.cluster import LocalCluster, cpu_agents

GANGLINE = Path(sys.executable).with_name("gangline")
RANK = "import sys,time;t=time.time();time.sleep(float(sys.argv[1]));print(t,time.time())"
IDLE_S, HOLD_S, GANGS = 7, 3, 100


def submit(ranks, command):
    flags = ["--gpus", str(ranks), "--hosts", "2", "--"]
    return int(subprocess.check_output([GANGLINE, "submit", *flags, *command]))


def times(api, job):
    """When the gang's last rank started, and when its last rank ended."""
    assert api.wait(job).state == "succeeded"
    rows = [chunk.data.split() for chunk in api.logs(job) if chunk]
    return [max(map(float, column)) for column in zip(*rows, strict=True)]


def rank(hold_s):
    return [sys.executable, "-IS", "-c", RANK, str(hold_s)]


def launch_ms(api, samples, idle_s):
    seconds = []
    for sample in range(samples):
        time.sleep(idle_s + sample / samples)
        began = time.time()
        seconds.append(times(api, submit(2, rank(0)))[0] - began)
    return 1000 * statistics.median(seconds)


def handover_ms(api, samples):
    return gap_ms(api, [submit(8, rank(HOLD_S + n / samples)) for n in range(samples + 1)])


def handover_between_users_ms(api, samples):
    """Each gang is the first that its user has run on these hosts."""
    names = [user.pw_name for user in pwd.getpwall() if user.pw_uid][: samples + 1]
    jobs = []
    for n, name in enumerate(names):
        token = subprocess.check_output([GANGLINE, "token", "create", name], text=True)
        fields = {"command": rank(HOLD_S + n / samples), "gpus": 8, "hosts": 2, "directory": "/"}
        jobs.append(Api(api.connection.url, token).submit(fields).id)
    return gap_ms(api, jobs)


def gap_ms(api, jobs):
    for job in jobs:
        api.wait(job)
    spans = sorted(times(api, job) for job in jobs)
    return 1000 * statistics.median(b[0] - a[1] for a, b in itertools.pairwise(spans))


def drain_s(api, submit_one):
    began = time.time()
    jobs = [submit_one() for _ in range(GANGS)]
    ends = [api.wait(job) for job in reversed(jobs)]
    assert all(job.state == "succeeded" for job in ends)
    return max(job.ended_at for job in ends) - began


def submits_per_s(api, clients=8, each=250):
    """The rate of submits over keep-alive connections.

    Each job has a 2 KiB environment and is too large to start, so it stays queued.
    """
    env = {f"NAME_{n}": "x" * 40 for n in range(40)}
    body = json.dumps({"command": ["true"], "gpus": 64, "inherited_env": env})

    def client(_):
        connection = http.client.HTTPConnection(api.connection.url.removeprefix("http://"))
        for _ in range(each):
            headers = {"Authorization": f"Bearer {api.connection.token}"}
            connection.request("POST", "/v1/jobs", body, headers)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (201, True)

    began = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return clients * each / (time.monotonic() - began)


def can_run_as_other_users():
    try:
        subprocess.run(
            [sys.executable, "-c", "import gangline"], user="nobody", cwd="/", check=True
        )
    except (PermissionError, subprocess.CalledProcessError):
        print("Hand-overs between users are left out. They need root, and a Python and a checkout")
        print("that every user can read.")
        return False
    return True


def measure_gangline(folder, samples):
    os.environ["GANGLINE_HOME"] = str(folder / "home")
    switch_user = can_run_as_other_users()
    flags = {"switch_user": str(switch_user).lower()}
    agents = [replace(agent, flags=flags) for agent in cpu_agents([4, 4])]
    with LocalCluster(folder / "mesos", agents) as cluster:
        for each in (folder, cluster.folder) if switch_user else ():
            each.chmod(0o711)
        flags = ["--port=0", "--master", cluster.address, "--credential", cluster.credential_file]
        with subprocess.Popen([GANGLINE, "serve", *flags], stderr=subprocess.DEVNULL) as server:
            try:
                while not (folder / "home" / "url").exists() and server.poll() is None:
                    time.sleep(0.1)
                api = Api()
                api.wait(submit(2, ["true"]))
                job = {"command": ["true"], "gpus": 2, "hosts": 2}
                between_users = partial(handover_between_users_ms, api, samples)
                return {
                    "launch_ms": launch_ms(api, samples, IDLE_S),
                    # After 31 s without work, the idle executors have been shut down.
                    "cold_launch_ms": launch_ms(api, 1, 31),
                    "handover_ms": handover_ms(api, samples),
                    **({"handover_between_users_ms": between_users()} if switch_user else {}),
                    "drain_s": drain_s(api, lambda: submit(2, ["true"])),
                    "drain_by_api_s": drain_s(api, lambda: api.submit(job).id),
                    "submits_per_s": submits_per_s(api),
                }
            finally:
                server.terminate()


def measure_slurm(samples, profiles):
    """Each figure is the best over the profiles."""
    script = Path(__file__).with_name("slurm_baseline.py")
    command = [sys.executable, script, f"--samples={samples}", "--profiles", *profiles]
    report = json.loads(subprocess.check_output(command))
    figures = {"launch_latency": "median_ms", "handover_gap": "median_ms", "drain": "total_s"}
    return {"version": report["slurm"]} | {
        f"{name}_{mode}": min(report[profile][f"{name}_{mode}"][key] for profile in profiles)
        for name, key in figures.items()
        for mode in ("sbatch", "srun")
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--slurm-profiles", nargs="*", default=["tuned", "aggressive"])
    options = parser.parse_args()
    # Compile to bytecode first, as installing a wheel does, so that compiling is not measured.
    for folder in ("gangline", "cli", "discovery", "executor", "framework", "localcluster"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        ours = measure_gangline(Path(scratch), options.samples)
    print("Gangline", {name: round(value, 1) for name, value in ours.items()}, flush=True)
    if options.slurm_profiles and shutil.which("sbatch") and os.geteuid() == 0:
        print("Slurm", measure_slurm(options.samples, options.slurm_profiles))
