"""Agents that enforce cpus, memory and devices, as production agents do."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from support.cgroups import isolated_agent
from support.gpus import Machine, nvidia
from support.installation import shell
from support.waiting import until

pytestmark = [pytest.mark.production, pytest.mark.isolator]

TAKE_600_MIB = [sys.executable, "-c", "b = bytearray(b'x') * (600 << 20)"]
OPENS = """
import errno, json, os, sys
def opens(path):
    try:
        os.open(path, os.O_RDWR)
    except OSError as error:
        return error.errno != errno.EPERM
print(json.dumps([opens(path) for path in sys.argv[1:]]))
"""


def test_a_jobs_memory_limit_is_its_own_whichever_executor_is_idle(site, tmp_path, cgroup_flags):
    flags = cgroup_flags | {"isolation": "cgroups/cpu,cgroups/mem", "cgroups_enable_cfs": "true"}
    with LocalCluster(tmp_path / "mesos", [replace(*cpu_agents([1]), flags=flags)]) as cluster:
        site.serve_on(cluster).finish(TAKE_600_MIB, memory_per_rank="4G")
        job = site.reach(site.submit(TAKE_600_MIB, memory_per_rank="100M"), "failed")
        assert "raise --memory-per-rank" in job.reason
        assert (job.exit_code, len(job.attempts)) == (137, 1)

        small = site.finish(shell("echo $PPID"), memory_per_rank="100M")
        site.finish(TAKE_600_MIB, memory_per_rank="1G")  # The limit of that executor rises.
        assert site.finish(shell("echo $PPID"), memory_per_rank="1G") == small


def test_the_isolator_admits_infiniband_and_launches_do_not_probe(
    site, drivers, tmp_path, cgroup_flags
):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(1), nvidia(2)])
    agent = isolated_agent(machine, cgroup_flags)
    assert {"cgroups/cpu", "cgroups/mem"} < set(agent.flags["isolation"].split(","))
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        site.serve_on(cluster)
        until(lambda: len(site.api.cluster().devices) == 2)
        # From here on a probe would find nothing.
        machine.host |= {"nvml": [], "cuda": [], "platform0": []}
        machine.save()
        nodes = ["/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm", "/dev/nvidia1"]
        job = site.submit([sys.executable, "-c", OPENS, *nodes])
        (attempt,) = site.reach(job, "succeeded").attempts
        assert attempt.hosts[0].devices == (machine.ids[0],)
        assert json.loads(site.output(job)[0]) == [True, True, False]


def test_the_production_set_up_in_the_docs_runs_a_job(site, drivers, tmp_path, cgroup_flags):
    page = (Path(__file__).parents[4] / "docs" / "deploying.md").read_text()
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(1)])
    printed = site.run("devices", "--format", "mesos", env=machine.env).stdout
    # The local cluster has its own addresses and files, and this build has no ACLs.
    local = {"ip", "zk", "quorum", "master", "work_dir", "credentials", "http_credentials", "acls"}

    def flags_of(text):
        return {k: v for k, v in re.findall(r"--(\w+)=(\S+)", text) if k not in local}

    master, agent = re.findall(r"(?s)```sh\nmesos-(?:master|agent) (.*?)```", page)
    flags = cgroup_flags | flags_of(agent) | flags_of(printed)
    agents = [Agent(flags=flags, executor_env=machine.env)]
    with LocalCluster(tmp_path / "mesos", agents, master_flags=flags_of(master)) as cluster:
        site.serve_on(cluster, "--role", "ml")
        job = {"require": ["model~A100"], "cpus_per_rank": 0.5}
        (cgroups,) = site.finish(["cat", "/proc/self/cgroup"], **job)
    assert f"memory:/{flags['cgroups_root']}/" in cgroups
