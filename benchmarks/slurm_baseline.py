#!/usr/bin/env python3
"""Measure how fast Slurm starts, hands over and drains gangs; print JSON.

Starts its own munged, slurmctld and two slurmd (4 stand-in GPUs each) in a
fresh folder, once per scheduler profile, and stops them again. srun listens
on the wildcard address whatever the configuration says, so the whole run
moves into a new network namespace that has only a loopback device.

Needs root, iproute2 and Debian's slurm-wlm. Progress goes to stderr.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import shlex
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

NODES = 2
GPUS_PER_NODE = 4
TIMEOUT_S = 300
MODES = ("srun", "sbatch")
PROFILES = {
    "default": "",
    "tuned": "batch_sched_delay=0,sched_min_interval=0",
    "aggressive": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1",
}
# By default Slurm keeps 3 s between scheduling passes. Gangs outlast that, so
# that one hand-over is not throttled by the one before.
HOLD_S = 3.0
# A finished gang triggers one more scheduling pass, so wait out two of those 3 s intervals before
# treating the cluster as idle.
IDLE_S = 7.0
# A rank prints when it started and, after argv[1] seconds, when it is about to exit.
RANK = (
    "import os,sys,time;t=time.time();time.sleep(float(sys.argv[1]));"
    "print(t,time.time(),os.environ['CUDA_VISIBLE_DEVICES'])"
)


def wait_until(ready: Callable[[], object], what: str, timeout: float = TIMEOUT_S) -> None:
    deadline = time.monotonic() + timeout
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


def stop(process: subprocess.Popen) -> None:
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Cluster:
    """A throw-away Slurm cluster whose every file lies under `root`."""

    def __init__(self, root: Path, parameters: str, stack: contextlib.ExitStack) -> None:
        self.root = root
        self.parameters = parameters
        self.stack = stack
        self.env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(root / "slurm.conf")}
        self.submitted = 0
        self.clients: list[subprocess.Popen] = []

    def run(self, *argv: str) -> str:
        return subprocess.run(
            argv,
            env=self.env,
            cwd=self.root,
            check=True,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=TIMEOUT_S,
        ).stdout

    def spawn(self, name: str, *argv: str) -> subprocess.Popen:
        with (
            open(self.root / f"{name}.out", "w") as out,
            open(self.root / f"{name}.err", "w") as err,
        ):
            process = subprocess.Popen(
                argv, env=self.env, cwd=self.root, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
        self.stack.callback(stop, process)
        return process

    def configure(self) -> None:
        root = self.root
        settings = {
            "ClusterName": "baseline",
            "SlurmctldHost": f"{socket.gethostname().split('.')[0]}(127.0.0.1)",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": "root",
            "AuthInfo": f"socket={root}/munge.sock",
            "StateSaveLocation": root / "state",
            "SlurmdSpoolDir": root / "spool-%n",
            "SlurmctldPidFile": root / "slurmctld.pid",
            "SlurmdPidFile": root / "slurmd-%n.pid",
            "SlurmctldLogFile": root / "slurmctld.log",
            "SlurmdLogFile": root / "slurmd-%n.log",
            "TmpFS": root,
            "JobCompType": "jobcomp/filetxt",
            "JobCompLoc": root / "finished.txt",
            "MailProg": "/bin/true",
            "MpiDefault": "none",
            # Not proctrack/pgid: here it stalls for 3 s at the end of every batch script.
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "GresTypes": "gpu",
        }
        if self.parameters:
            settings["SchedulerParameters"] = self.parameters
        lines = [f"{key}={value}" for key, value in settings.items()]
        gres = []
        for node in range(NODES):
            lines.append(
                f"NodeName=n{node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={17001 + node}"
                f" CPUs=16 Gres=gpu:{GPUS_PER_NODE}"
            )
            devices = root / "dev" / ("ab"[node])
            devices.mkdir(parents=True)
            for gpu in range(GPUS_PER_NODE):
                (devices / f"gpu{gpu}").symlink_to(os.devnull)
            gres.append(f"NodeName=n{node} Name=gpu File={devices}/gpu[0-{GPUS_PER_NODE - 1}]")
            (root / f"spool-n{node}").mkdir()
        lines.append("PartitionName=all Nodes=ALL Default=YES State=UP")
        (root / "state").mkdir()
        (root / "finished.txt").touch()
        (root / "slurm.conf").write_text("\n".join(lines) + "\n")
        (root / "gres.conf").write_text("\n".join(gres) + "\n")
        # The v1 plugin stays idle here; v2 would ask systemd for a scope at start-up.
        (root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")

    def start(self) -> None:
        root = self.root
        self.configure()
        self.run("mungekey", "--create", f"--keyfile={root}/munge.key")
        self.spawn(
            "munged",
            "munged",
            "--foreground",
            "--origin=127.0.0.1",
            f"--socket={root}/munge.sock",
            *(f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed", "log")),
        )
        wait_until((root / "munge.sock").exists, "munged", 10)
        self.spawn("slurmctld", "slurmctld", "-D")
        for node in range(NODES):
            self.spawn(f"slurmd-n{node}", "slurmd", "-D", "-N", f"n{node}")
        wait_until(
            lambda: self.run("sinfo", "-hN", "-o%t").split() == ["idle"] * NODES, "idle nodes", 30
        )
        self.stack.callback(self.cancel_jobs)

    def jobs(self) -> list[str]:
        return self.run("squeue", "-h", "-o%i").split()

    def cancel_jobs(self) -> None:
        if jobs := self.jobs():
            self.run("scancel", *jobs)
            wait_until(lambda: not self.jobs(), "cancelled jobs to end", 60)

    def submit(self, mode: str, ranks: int, command: list[str]) -> Path:
        """Queue a gang spread over all nodes, one GPU a rank; return its output file."""
        self.submitted += 1
        name = f"gang{self.submitted}"
        per_node = ranks // NODES
        shape = [f"--nodes={NODES}", f"--ntasks-per-node={per_node}", f"--gres=gpu:{per_node}"]
        if mode == "srun":
            self.clients.append(self.spawn(name, "srun", *shape, *command))
        else:
            self.run(
                "sbatch",
                *shape,
                f"--output={name}.out",
                f"--error={name}.err",
                "--wrap",
                shlex.join(["srun", *command]),
            )
        return self.root / f"{name}.out"

    def wait_idle(self) -> None:
        """Wait for every submitted gang to end, and insist that each succeeded."""
        log = self.root / "finished.txt"
        # Watch the file first: polling squeue throughout would load the controller.
        wait_until(lambda: log.read_text().count("\n") >= self.submitted, "gangs to finish")
        wait_until(lambda: not self.jobs(), "an empty queue")
        codes = [client.wait(TIMEOUT_S) for client in self.clients]
        self.clients.clear()
        if any(codes) or log.read_text().count("JobState=COMPLETED") != self.submitted:
            raise RuntimeError(f"a gang failed, see {log}")


def rank_command(hold_s: float) -> list[str]:
    return [sys.executable, "-IS", "-c", RANK, str(hold_s)]


def gang_times(output: Path, ranks: int) -> tuple[float, float]:
    """When the gang's last rank started, and when its last rank ended."""
    rows = [line.split() for line in output.read_text().splitlines()]
    if len(rows) != ranks:
        raise RuntimeError(f"{output}: expected {ranks} ranks, found {len(rows)}")
    return max(float(row[0]) for row in rows), max(float(row[1]) for row in rows)


def summary(seconds: list[float]) -> dict:
    ms = [round(1000 * value, 1) for value in seconds]
    return {
        "median_ms": round(statistics.median(ms), 1),
        "min_ms": min(ms),
        "max_ms": max(ms),
        "all_ms": ms,
    }


def launch_latency(cluster: Cluster, mode: str, samples: int) -> dict:
    """From the submit command's start until both ranks run, on an idle cluster."""
    seconds = []
    for sample in range(samples):
        # Adding a fraction of a second spreads the samples evenly over slurmctld's one-second
        # cycle.
        time.sleep((IDLE_S if mode == "sbatch" else 0.2) + sample / samples)
        submitted = time.time()
        output = cluster.submit(mode, 2, rank_command(0))
        cluster.wait_idle()
        seconds.append(gang_times(output, 2)[0] - submitted)
    return summary(seconds)


def handover_gap(cluster: Cluster, mode: str, samples: int) -> dict:
    """From one whole-cluster gang's last exit until all ranks of the next one run."""
    ranks = NODES * GPUS_PER_NODE
    outputs = [
        cluster.submit(mode, ranks, rank_command(HOLD_S + index / samples))
        for index in range(samples + 1)
    ]
    cluster.wait_idle()
    times = sorted(gang_times(output, ranks) for output in outputs)
    return summary([after[0] - before[1] for before, after in itertools.pairwise(times)])


def drain(cluster: Cluster, mode: str, gangs: int) -> dict:
    """From the first submission until the queue is empty; four gangs fit at once."""
    started = time.monotonic()
    for _ in range(gangs):
        cluster.submit(mode, 2, ["true"])
    submit_s = time.monotonic() - started
    cluster.wait_idle()
    total_s = time.monotonic() - started
    return {"gangs": gangs, "submit_s": round(submit_s, 2), "total_s": round(total_s, 2)}


def cpu_ticks() -> tuple[int, int]:
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks), ticks[3] + ticks[4]


def with_load(measure: Callable[..., dict], *args: object) -> dict:
    """Run a measurement and add how busy the whole machine was meanwhile."""
    total0, idle0 = cpu_ticks()
    result = measure(*args)
    total1, idle1 = cpu_ticks()
    busy = 1 - (idle1 - idle0) / max(1, total1 - total0)
    return {
        **result,
        "machine_cpu_percent": round(100 * busy),
        "load1": round(os.getloadavg()[0], 2),
    }


@contextlib.contextmanager
def running_cluster(parent: Path, parameters: str) -> Iterator[Cluster]:
    """Yield a started cluster. Its folder is kept only if something went wrong."""
    root = Path(tempfile.mkdtemp(prefix="slurm-", dir=parent))
    root.chmod(0o755)  # munged insists that everyone can reach its socket
    with contextlib.ExitStack() as stack:
        cluster = Cluster(root, parameters, stack)
        cluster.start()
        yield cluster
    shutil.rmtree(root)


def enter_loopback_namespace() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm resolves with AI_ADDRCONFIG, which fails while 127.0.0.1 is the only address.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=["default", "tuned"])
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--gangs", type=int, default=100)
    parser.add_argument(
        "--dir",
        type=Path,
        default=Path(tempfile.gettempdir()),
        help="where clusters keep their files",
    )
    args = parser.parse_args()
    if min(args.samples, args.gangs) < 1:
        parser.error("--samples and --gangs must be at least 1")
    if os.geteuid() != 0:
        parser.error("must run as root")
    enter_loopback_namespace()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the daemons are stopped

    report: dict = {"cores": os.cpu_count(), "nodes": NODES, "gpus_per_node": GPUS_PER_NODE}
    measurements = (
        (launch_latency, args.samples),
        (handover_gap, args.samples),
        (drain, args.gangs),
    )
    for profile in args.profiles:
        results = report[profile] = {"SchedulerParameters": PROFILES[profile]}
        with running_cluster(args.dir.resolve(), PROFILES[profile]) as cluster:
            report["slurm"] = cluster.run("sinfo", "--version").strip()
            for measure, count in measurements:
                for mode in MODES:
                    name = f"{measure.__name__}_{mode}"
                    results[name] = with_load(measure, cluster, mode, count)
                    print(profile, name, results[name], file=sys.stderr, flush=True)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
