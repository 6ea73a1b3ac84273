"""The three agent set-ups, and health, on real Mesos with stand-in GPU drivers."""

import getpass
import json
import os
import sys

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster
from support.cgroups import isolated_agent
from support.context_log import log_contexts
from support.gpus import Machine, dgx1, nvidia
from support.installation import shell, until_exists
from support.waiting import alive, until

NO_CPU_DEVICE = {"POCL_DEVICES": "none"}  # Its test kernel takes seconds to build.
OPEN_NODES = """
import errno, json, os
def opens(minor):
    try:
        os.open(f"/dev/nvidia{minor}", os.O_RDONLY)
    except OSError as error:
        return error.errno != errno.EPERM
print(json.dumps({**os.environ, "granted": [minor for minor in range(4) if opens(minor)]}))
"""
EXAMINE = """
from gangline.discovery import discover
from gangline.discovery.doctor import examine
for finding in examine(discover()):
    print(finding.what)
"""


def agent_from_flags(site, machine, *options, **fields):
    """Set up as `gangline devices --format mesos` says."""
    printed = site.run("devices", "--format", "mesos", *options, env=machine.env).stdout
    flags = dict(line.removeprefix("--").split("=", 1) for line in printed.split())
    flags["resources"] += ";cpus:16;mem:32768;ports:[20000-20199]"
    return Agent(flags=flags | fields.pop("flags", {}), executor_env=machine.env, **fields)


def cluster_devices(site, count):
    def probed():
        rows = site.api.cluster().devices
        return len(rows) == count and rows

    return until(probed)


@pytest.mark.parametrize("setup", ["gpu_ids", "count"])
def test_jobs_get_the_devices_that_they_require(site, drivers, tmp_path, setup):
    cards = [nvidia(1, "T4", 15360, minor=2), nvidia(2, minor=1), nvidia(3, "T4", 15360, minor=0)]
    machine = Machine(drivers, tmp_path / "gpus", cards, cuda=[2, 1, 3])
    agent = Agent(gpus=3, executor_env=machine.env)
    if setup == "gpu_ids":
        agent = agent_from_flags(site, machine)
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        site.serve_on(cluster)
        big = site.submit(until_exists("/never"), require=["memory>=40GiB"])
        site.pids(big, 1)
        ranks = site.environments(gpus="1-3")
        assert [rank["CUDA_VISIBLE_DEVICES"] for rank in ranks] == ["0,2", "0,2"]
        view = site.json("devices", "--cluster")
        assert [row["job"] for row in view["devices"]] == [None, big, None]
        assert view["hosts"][0]["setup"] == setup
        assert getpass.getuser() in site.run("devices", "--cluster").stdout
        site.reason(site.submit(["true"], require=["memory>=80GiB"]), "nearest is NVIDIA A100")
        if setup == "gpu_ids":
            assert site.finish(["echo"], require=["attr.gpu_global_memory_mib>=15000"]) == ["\n"]


def test_gangs_on_a_dgx1_get_a_whole_quad(site, drivers, tmp_path):
    machine = Machine(drivers, tmp_path / "gpus", dgx1())
    with LocalCluster(tmp_path / "mesos", [agent_from_flags(site, machine)]) as cluster:
        site.serve_on(cluster).pids(site.submit(until_exists("/never")), 1)
        assert site.environments(gpus=4)[0]["CUDA_VISIBLE_DEVICES"] == "4,5,6,7"


@pytest.mark.isolator
def test_under_the_isolator_mesos_picks_and_the_kernel_enforces(
    site, drivers, tmp_path, cgroup_flags
):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(n + 1, minor=3 - n) for n in range(4)])
    agent = isolated_agent(machine, cgroup_flags)
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        cluster_devices(site.serve_on(cluster), 4)
        assert site.api.cluster().hosts[0].setup == "isolator"
        site.pids(site.submit(until_exists("/never")), 1)
        printed = site.finish([sys.executable, "-c", OPEN_NODES], gpus=2, require=["model~A100"])
    ranks = [json.loads(text) for text in printed]
    assert [(r["granted"], r["CUDA_VISIBLE_DEVICES"]) for r in ranks] == [([1, 2], "0,1")] * 2
    assert [rank["GANGLINE_DEVICE_IDS"] for rank in ranks] == machine.ids[1:3]


@pytest.mark.isolator
@pytest.mark.production
def test_under_the_isolator_the_doctor_tries_only_its_jobs_gpu(
    site, drivers, tmp_path, cgroup_flags
):
    cards = [nvidia(n + 1, f"card{n}", minor=3 - n) for n in range(4)]
    machine, log = Machine(drivers, tmp_path / "gpus", cards), log_contexts(tmp_path)
    with LocalCluster(tmp_path / "mesos", [isolated_agent(machine, cgroup_flags)]) as cluster:
        env = machine.env | {"PYTHONPATH": str(tmp_path)}
        (printed,) = site.serve_on(cluster).finish([sys.executable, "-c", EXAMINE], env=env)
    (finding,) = printed.splitlines()
    assert finding.startswith(f"{machine.ids[3]} (card3) could not run a kernel: Context failed")
    assert log.read_text().split() == ["card3"]


def test_only_a_hardware_xid_cordons_and_only_that_gpu(site, drivers, tmp_path):
    """k8s-device-plugin#234"""
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(n, busy_percent=80) for n in (1, 2)])
    with LocalCluster(tmp_path / "mesos", [agent_from_flags(site, machine)]) as cluster:
        job = site.serve_on(cluster).submit(until_exists("/never"))
        until(lambda: "80% busy (peak 80%)" in site.run("status", job).stdout)
        machine.devices[0]["xid"] = 13
        machine.save()
        until(lambda: any("Xid 13" in warning for warning in site.api.status(job).warnings))
        assert (site.api.cluster().cordons, len(site.api.status(job).attempts)) == ((), 1)

        machine.devices[0]["xid"] = 79
        machine.save()
        (pid,) = site.pids(job, 1, attempts=2)
        assert site.api.status(job).attempts[1].hosts[0].devices == (machine.ids[1],)

        site.run("cordon", "gpu-1", "--reason", "fans")
        site.stop(kill=True)
        waiting = site.serve().submit(["true"])
        assert "Xid 79" in cluster_devices(site, 2)[0]["cordon"]
        site.reason(waiting, "is cordoned")
        assert machine.ids[0] in site.run("uncordon", "gpu-1").stderr
        site.reach(waiting, "succeeded")
        assert alive(pid)
        assert "no host or device gpu-9" in site.run("cordon", "gpu-9", code=1).stderr


@pytest.mark.production
def test_an_idle_gpu_that_falls_off_the_bus_costs_no_other_gpu_its_job(site, drivers, tmp_path):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(n, busy_percent=80) for n in range(1, 5)])

    def wait_for_a_reading(job, percent):
        until(lambda: f"{percent}% busy" in site.run("status", job).stdout)

    with LocalCluster(tmp_path / "mesos", [agent_from_flags(site, machine)]) as cluster:
        before = site.serve_on(cluster).submit(until_exists("/never"), gpus=2)
        wait_for_a_reading(before, 80)
        busy = site.api.status(before).attempts[0].hosts[0].devices
        lost, spare = (each for each in machine.ids if each not in busy)
        for card in machine.devices:
            card |= {"nvml_fault": 15} if card["uuid"] == lost else {"busy_percent": 70}
        machine.save()
        wait_for_a_reading(before, 70)

        # The next job is the first to use the lost GPU. It finds the fault, and moves.
        after = site.submit(until_exists("/never"))
        wait_for_a_reading(after, 70)
        tried = [attempt.hosts[0].devices for attempt in site.api.status(after).attempts]
        assert tried == [(lost,), (spare,)]
        assert [cordon.device for cordon in site.api.cluster().cordons] == [lost]
        assert len(site.api.status(before).attempts) == 1


@pytest.mark.production
def test_status_says_while_a_jobs_gpus_are_not_monitored(site, drivers, tmp_path):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(1, busy_percent=80)])
    with LocalCluster(tmp_path / "mesos", [agent_from_flags(site, machine)]) as cluster:
        job = site.serve_on(cluster).submit(until_exists("/never"))
        until(lambda: "80% busy" in site.run("status", job).stdout)
        machine.devices[0]["nvml_fault"] = "crash"
        machine.save()
        until(lambda: f"not monitoring {machine.ids[0]}" in site.run("status", job).stdout)
        machine.devices[0]["nvml_fault"] = None
        machine.save()
        until(lambda: not site.api.status(job).notes)
        assert len(site.api.status(job).attempts) == 1


@pytest.mark.production
@pytest.mark.parametrize("setup", ["gpu_ids", "count"])
def test_a_filled_gpu_is_out_of_service_until_its_process_has_gone(site, drivers, tmp_path, setup):
    """gflow#208"""
    cards = [nvidia(n, memory_mib=16384) for n in (1, 2)]
    cards[0] |= {"pids": [os.getpid()], "pid_mib": [15360]}
    machine = Machine(drivers, tmp_path / "gpus", cards)
    filled, idle = machine.ids
    agent = Agent(gpus=2, executor_env=machine.env)
    if setup == "gpu_ids":
        agent = agent_from_flags(site, machine)
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        cluster_devices(site.serve_on(cluster), 2)
        job = site.submit(shell("echo $GANGLINE_DEVICE_IDS"))
        site.reach(job, "succeeded")
        assert site.output(job) == {0: f"{idle}\n"}
        assert f"process {os.getpid()} (" in site.run("status", job).stdout

        both = site.submit(["true"], gpus=2)
        (cordon,) = until(lambda: site.api.cluster().cordons)
        assert (cordon.device, cordon.cause) == (filled, "other_process")
        assert f"{getpass.getuser()}) uses 15 GiB of its 16 GiB" in cordon.reason

        cards[0]["pids"] = None
        machine.save()
        site.reach(both, "succeeded")
        assert site.api.cluster().cordons == ()


@pytest.mark.production
def test_a_job_that_raises_an_xid_wherever_it_runs_fails_and_costs_no_gpu(site, drivers, tmp_path):
    cards = [nvidia(n, xid=109, xid_repeats=0) for n in range(1, 5)]
    machine = Machine(drivers, tmp_path / "gpus", cards)
    edit = '"/$GANGLINE_DEVICE_IDS/s/xid_repeats=[0-9]*/xid_repeats=$n/"'
    file = machine.env["STANDIN_MACHINE"]
    raise_xids = shell(f"for n in $(seq 600); do sed -i {edit} {file}; sleep 0.1; done")
    with LocalCluster(tmp_path / "mesos", [agent_from_flags(site, machine)]) as cluster:
        attempts = site.serve_on(cluster).reach(site.submit(raise_xids), "failed").attempts
        assert [attempt.failure.fault for attempt in attempts] == ["cluster", "cluster", "job"]
        assert "Xid 109" in attempts[-1].failure.message
        assert site.api.cluster().cordons == ()
        assert len(site.finish(["echo"], gpus=4)) == 4


def test_an_agent_that_advertises_more_gpus_than_it_has(site, drivers, tmp_path):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(1)])
    with LocalCluster(tmp_path / "mesos", [Agent(gpus=2, executor_env=machine.env)]) as cluster:
        site.serve_on(cluster).reason(site.submit(["true"], gpus=2), "advertises 2 GPUs but has 1")
        direct = ("--agent", cluster.agents[0].address, "--credential", cluster.credential_file)
        for flags in ((), direct):
            report = site.run("doctor", *flags, env=machine.env | NO_CPU_DEVICE, code=1).stdout
            assert "gpu-1 advertises 2 GPUs but has 1" in report
