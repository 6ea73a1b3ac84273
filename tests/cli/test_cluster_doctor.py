"""`gangline doctor --cluster`, on real Mesos and on the standalone server."""

import contextlib
import ctypes
import itertools
import json
import os
import signal
import subprocess
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from gangline import __version__
from gangline.cli.cluster_doctor import network
from gangline.cli.cluster_doctor.jobs import host_requirement
from gangline.cli.cluster_doctor.ranks import check_isolation, check_views
from gangline.discovery import Device
from gangline.discovery.devices import Cuda, OpenCL
from gangline.executor.checks import DriverView
from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from gangline.spec.model import parse_spec
from support.gpus import Machine, intel, nvidia
from support.installation import until_exists
from support.waiting import until

AGENTS_OWN_PYTHON = ("--executor-command", "/usr/bin/env python -P -m gangline.executor")
PATIENT = ("--timeout", "4m")
CUDA_ONLY = {"platform_name0": None}  # The stand-in OpenCL driver cannot run kernels.
INFINIBAND = """
mount -t tmpfs none /sys/class
mkdir -p /sys/class/infiniband/mlx5_0 /sys/class/infiniband_verbs/uverbs0
"""


def installed(folder, env, startup="pass"):
    """An agent's executor_env, with a Python of its own that runs `startup` in every process."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    # Jobs with a clean environment must still find the stand-in drivers' machine.
    machine = {name: value for name, value in env.items() if not name.startswith("LD_")}
    (packages / "host.pth").write_text(
        f"import os, site, sys; site.addsitedir({sysconfig.get_path('purelib')!r}); "
        f"os.environ.update({machine!r}); {startup}\n"
    )
    return env | {"PATH": f"{folder}/bin:{os.defpath}"}


def after(script):
    """An agent's wrapper, which runs `script` in the agent's own mount namespace."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh"]


def doctor(site, *flags, code):
    """The findings by host, each as `verdict: what => cure`."""
    found = {}
    for row in json.loads(site.run("doctor", "--cluster", "--json", *flags, code=code).stdout)[
        "findings"
    ]:
        assert row["cure"] or row["verdict"] != "problem"
        found.setdefault(row["host"], []).append("{verdict}: {what} => {cure}".format(**row))
    return found


def has(findings, *words):
    return any(all(word in finding for word in words) for finding in findings)


def problems(findings):
    return [finding for finding in findings if finding.startswith("problem")]


def serve_on(site, cluster, *flags):
    site.serve_on(cluster, *flags)
    until(lambda: len(site.api.cluster().hosts) == len(cluster.agents))


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


@pytest.fixture
def hosts():
    """Three namespaces, at 10.77.0.1 and up, on a bridge in a fourth. The test runs in that one."""
    hub, *names = (f"gangline-{os.getpid()}-doctor-{number}" for number in range(4))

    def enter(file):
        assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0

    with contextlib.ExitStack() as cleanup:
        for name in (hub, *names):
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {hub} link add hub up type bridge")
        ip(f"-n {hub} address add 10.77.0.10/24 dev hub")
        for number, name in enumerate(names, 1):
            ip(f"-n {hub} link add to{number} up master hub type veth peer name eth1 netns {name}")
            ip(f"-n {name} address add 10.77.0.{number}/24 dev eth1")
            ip(f"-n {name} link set eth1 up")
        cleanup.callback(enter, cleanup.enter_context(open("/proc/thread-self/ns/net")))
        enter(cleanup.enter_context(open(f"/run/netns/{hub}")))
        yield names


@pytest.mark.production
@pytest.mark.root
@pytest.mark.timeout(900)
def test_a_healthy_cluster_passes_and_a_firewall_is_found(hosts, site, tmp_path):
    agents = [
        replace(
            agent,
            wrapper=["ip", "netns", "exec", hosts[number - 1]],
            flags={"ip": f"10.77.0.{number}", "master": "10.77.0.10:5050"},
        )
        for number, agent in enumerate(cpu_agents([2, 1, 0]), 1)
    ]
    master = {"ip": "0.0.0.0", "advertise_ip": "10.77.0.10", "hostname": "10.77.0.10"}
    with LocalCluster(tmp_path / "mesos", agents, port=5050, master_flags=master) as cluster:
        serve_on(site, cluster)
        healthy = doctor(site, *PATIENT, code=0)
        for row in site.api.cluster().devices:  # The kernels have passed, and are slow.
            site.api.cordon(row["host"], row["id"], "fans")
        tcp, high = "rule add ipproto tcp", "32768-60999"
        ip(f"-n {hosts[0]} {tcp} to 10.77.0.2 sport {high} dport {high} prohibit")
        ip(f"-n {hosts[2]} {tcp} to 10.77.0.2 sport 21400-21599 blackhole")
        blocked = doctor(site, "--timeout", "40s", code=1)
    assert [sum("ran a kernel" in each for each in found) for found in healthy.values()] == [
        2,
        1,
        0,
    ]
    assert has(healthy["gpu-1"], "ok: each rank selects its own CPU device")
    for found in healthy.values():
        assert has(found, "ok: 2 other hosts reached its offered and ephemeral ports")
        assert has(found, f"ok: it has Gangline {__version__}")
        assert has(found, f"ok: the directory {site.folder} is there")
    assert [len(problems(found)) for found in blocked.values()] == [1, 1, 1]
    assert has(blocked["gpu-1"], "gpu-2 cannot reach gpu-1's ephemeral port", "ip_local_port_range")
    assert has(blocked["gpu-2"], "gpu-1 cannot reach gpu-2's ephemeral port (10.77.0.2:")
    assert has(blocked["gpu-3"], "gpu-2 cannot reach gpu-3's offered port", "no answer")
    assert has(blocked["gpu-2"], "warning: cpu-2 was not checked", "fans")


@pytest.mark.production
@pytest.mark.root
@pytest.mark.timeout(900)
def test_each_hosts_problems_are_named_with_their_cures(site, drivers, tmp_path):
    def agent(name, cards, startup="pass", gpus=None, wrapper=(), **host):
        env = Machine(drivers, tmp_path / name, cards, **host).env
        env = installed(tmp_path / name / "python", env, startup)
        return Agent(gpus=gpus or len(cards), executor_env=env, wrapper=wrapper)

    neglected = (
        "import gangline; gangline.__version__ = '0.0.9'; "
        "os.environ.pop('CUDA_VISIBLE_DEVICES', None)"
    )
    old = "import gangline.executor.environment as e; e.sys = type('', (), {'executable': ''})"
    site.folder = tmp_path / "project" / "mine"
    site.folder.mkdir(parents=True)
    unmounted = f"{INFINIBAND}mount -t tmpfs none {tmp_path}/project; ulimit -l 64"
    agents = [
        agent("healthy", [nvidia(n, persistence=1) for n in (1, 2)], cuda=[2, 1], **CUDA_ONLY),
        agent(
            "neglected",
            [nvidia(n, persistence=0) for n in (1, 2)],
            neglected,
            wrapper=after(unmounted),
            **CUDA_ONLY,
        ),
        agent("mixed", [nvidia(1), intel(2)], gpus=3),
        agent("old", [], old),
        *[Agent(gpus=0, executor_env=installed(tmp_path / "plain", {}))] * 2,
    ]
    with LocalCluster(tmp_path / "mesos", agents) as cluster:
        serve_on(site, cluster, *AGENTS_OWN_PYTHON)
        job = site.submit(until_exists("/never"), gpus=0, require=["host=gpu-5"], preemptible=True)
        site.pids(job, 1)
        site.api.cordon("gpu-6", None, "fans")
        healthy, neglected, mixed, old, busy, cordoned = doctor(site, *PATIENT, code=1).values()
        assert [each.id for each in site.api.jobs(state="running").jobs] == [job]
        assert len(site.api.status(job).attempts) == 1
    assert problems(healthy) == []
    assert has(healthy, "ok: each of 2 ranks sees only its own device")
    assert has(healthy, "ok: persistence mode is on")
    assert has(healthy, "ok: 1 other host reached")
    assert not has(healthy, "use InfiniBand")
    for words in [
        ("problem: it has Gangline 0.0.9", "install the same release"),
        ("problem: locked memory is limited to 64 KiB", "LimitMEMLOCK=infinity"),
        ("problem: jobs cannot use InfiniBand (mlx5_0)", "rdma-core"),
        (f"problem: the directory {site.folder} does not exist", "--upload"),
        ("problem: CUDA shows the rank of GPU-", " and GPU-"),
        ("warning: persistence mode is off", "nvidia-smi -pm 1"),
    ]:
        assert has(neglected, *words), neglected
    assert has(mixed, "problem: advertises 3 GPUs but has 2", "--format mesos")
    assert sum("problem" in each and "kernel" in each for each in mixed) == 2
    assert sum("sees only its own device" in each for each in mixed) == 2
    assert has(mixed, "warning: its ports were not checked")
    assert has(old, "problem: its Gangline is too old", "upgrade")
    assert has(busy, f"warning: not checked, since it is busy with job {job}")
    assert has(cordoned, "warning: not checked, since it is cordoned: fans")


@pytest.mark.production
@pytest.mark.isolator
def test_the_isolator_denies_other_gpus_and_infiniband(site, drivers, tmp_path, cgroup_flags):
    cards = [nvidia(1, minor=1), nvidia(2, minor=0)]
    env = Machine(drivers, tmp_path / "gpus", cards, **CUDA_ONLY).env
    script = str(Path(__file__).parents[1] / "support" / "isolated.sh")
    wrapper = ["unshare", "--mount", script, "2", *after(INFINIBAND + "true"), "env"]
    wrapper += [f"{name}={value}" for name, value in env.items()]
    flags = {
        "isolation": "filesystem/linux,cgroups/devices,gpu/nvidia",
        "nvidia_gpu_devices": "0,1",
        **cgroup_flags,
    }
    env = installed(tmp_path / "python", env)
    agent = Agent(gpus=2, flags=flags, wrapper=wrapper, executor_env=env)
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        serve_on(site, cluster, *AGENTS_OWN_PYTHON)
        (found,) = doctor(site, *PATIENT, code=1).values()
    assert has(found, "ok: a job with one GPU is denied the others")
    assert has(found, "ok: each of 2 ranks sees only its own device")
    assert has(found, "uverbs0: Operation not permitted", "--allowed_devices")
    assert all("InfiniBand" in each for each in problems(found))


@pytest.mark.production
def test_a_job_that_hangs_or_never_starts_is_given_up_and_cancelled(site, tmp_path):
    hang = "import time; 'gangline.executor.checks' in sys.orig_argv and time.sleep(1e6)"
    agents = [
        Agent(gpus=0, executor_env=installed(tmp_path / "hangs", {}, hang)),
        *[Agent(gpus=0, cpus=0.2)] * 2,
        Agent(gpus=0),  # It has no `python` with Gangline.
    ]
    with LocalCluster(tmp_path / "mesos", agents) as cluster:
        serve_on(site, cluster, *AGENTS_OWN_PYTHON)
        with site.start("doctor", "--cluster") as interrupted:
            until(lambda: site.api.jobs(state="running").jobs and len(site.api.jobs().jobs) == 4)
            interrupted.send_signal(signal.SIGINT)
            interrupted.communicate(timeout=60)
        assert interrupted.returncode == 130
        until(lambda: {job.state for job in site.api.jobs().jobs} == {"cancelled"})
        with ThreadPoolExecutor() as pool:
            running = pool.submit(doctor, site, "--timeout", "4s", code=1)
            until(lambda: len(site.api.jobs().jobs) > 4)
            site.api.cordon("gpu-3", None, "meanwhile")
        found = running.result()
        until(lambda: all(job.ended_at for job in site.api.jobs().jobs))
    assert has(found["gpu-1"], "problem: job 5 did not", " in 4s")
    assert has(found["gpu-2"], "problem: job 6 did not start in 4s", "cannot fit")
    assert has(found["gpu-3"], "warning: not fully checked, since gpu-3 became busy or cordoned")
    assert problems(found["gpu-3"]) == []
    assert has(found["gpu-4"], "problem: job 8 ")
    assert has(found[None], "problem: no host was checked")


@pytest.mark.production
def test_on_the_standalone_server(site):
    site.serve("--cpu-devices", 1)
    host, *lines = site.run("doctor", "--cluster", *PATIENT).stdout.splitlines()
    assert host == site.api.cluster().hosts[0].name
    assert has(lines, "  ok      cpu-0", "ran a kernel")
    assert all(line.startswith("  ok") or "images" in line for line in lines), lines
    assert "goes with --cluster" in site.run("doctor", "--timeout", "1m", code=2).stderr


@pytest.mark.parametrize("pattern", ["n{}", "gpu-{}.rack-7.example.org"])
def test_a_thousand_hosts_are_linked_by_small_gangs(pattern):
    names = [pattern.format(number) for number in range(1000)]
    groups = list(network.groups(names))
    assert [names[0], *(name for group in groups for name in group[1:])] == names
    assert all(one[-1] == other[0] for one, other in itertools.pairwise(groups))
    assert sum(len(group) ** 2 for group in groups) < 35 * len(names)
    for group in groups:
        fields = {"command": ["true"], "require": [host_requirement(group)]}
        assert parse_spec(fields | network.gang(group, 1).fields).hosts == len(group)


def test_ranks_that_see_the_wrong_devices():
    where = OpenCL(platform="Clover", platform_selector="0", platform_index=0, device_index=0)
    one, two = (
        Device(id=bus, name="Radeon", vendor="AMD", type="gpu", pci_address=bus, opencl=where)
        for bus in ("0000:01:00.0", "0000:02:00.0")
    )
    unmasked = DriverView(opencl=(one, two), selected=one)
    assert [(each.verdict, each.what) for each in check_views({one: unmasked, two: unmasked})] == [
        ("warning", f"OpenCL also shows the rank of {one.id} {two.id}"),
        ("problem", f"PYOPENCL_CTX gives the rank of {two.id} {one.id}"),
        ("warning", f"OpenCL also shows the rank of {two.id} {one.id}"),
    ]


def test_an_isolator_that_leaves_a_gpu_open():
    gpus = [
        Device(id=f"GPU-{n}", name="T4", vendor="NVIDIA", type="gpu", cuda=Cuda(minor_number=n))
        for n in range(3)
    ]
    finding = check_isolation(gpus[0], DriverView(denied_nodes=("/dev/nvidia1",)), gpus)
    assert finding.verdict == "problem"
    assert finding.what == "a job with only GPU-0 is not denied /dev/nvidia2"
