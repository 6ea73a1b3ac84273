"""Agents and masters that are set up in other ways."""

import json
import sys

from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from support import master
from support.gpus import Machine, nvidia
from support.installation import until_exists
from support.waiting import until

WHO_AM_I = """
import json, os, pyopencl
opencl = [d.name for d in pyopencl.choose_devices(interactive=False)]
print(json.dumps({**os.environ, "opencl": opencl, "executor": os.getppid()}))
"""


def test_a_hosts_ranks_share_an_executor_and_see_the_gangs_gpus(site, drivers, tmp_path):
    """nccl#1066, on an agent with a bare `gpus` count and with another job on its first GPU."""
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(n, f"card {n}") for n in range(4)])
    with LocalCluster(tmp_path / "mesos", [Agent(gpus=4, executor_env=machine.env)]) as cluster:
        site.serve_on(cluster)
        site.pids(site.submit(until_exists("/never")), 1)
        printed = site.finish([sys.executable, "-c", WHO_AM_I], gpus=3, env=machine.env)
    ranks = [json.loads(text) for text in printed]
    assert len({rank["executor"] for rank in ranks}) == 1
    for number, rank in enumerate(ranks):
        assert (rank["CUDA_VISIBLE_DEVICES"], rank["CUDA_DEVICE_ORDER"]) == ("1,2,3", "PCI_BUS_ID")
        assert rank["LOCAL_RANK"] == str(number)
        assert rank["GANGLINE_DEVICE_IDS"] == machine.ids[1 + number]
        assert rank["opencl"] == [f"card {1 + number}"]


def test_a_gang_survives_offers_that_the_master_keeps_rescinding(site, tmp_path):
    flags = {"offer_timeout": "200ms", "allocation_interval": "50ms"}
    with LocalCluster(tmp_path / "mesos", cpu_agents([4, 4]), master_flags=flags) as cluster:
        site.serve_on(cluster)
        first = site.submit(until_exists(tmp_path / "go"), gpus=6)
        second = site.submit(["echo", "whole"], gpus=6)
        site.pids(first, 6)
        until(lambda: master.metric(cluster, "/offers/rescinded") >= 3)
        (tmp_path / "go").touch()
        site.reach(second, "succeeded")
        assert list(site.output(second).values()) == ["whole\n"] * 6


def test_reserved_and_unreserved_resources_serve_one_task(site, tmp_path):
    resources = "gpus(ml):1;gpus:1;gpus(web):1;cpus(ml):1;cpus:7;mem:8192;ports:[20400-20499]"
    agent = Agent(flags={"resources": resources}, executor_env={"GANGLINE_CPU_DEVICES": "3"})
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        site.serve_on(cluster, "--role", "ml")
        assert site.finish(["echo"], gpus=2) == ["\n", "\n"]
        site.reason(site.submit(["true"], gpus=3), "has room for only 2 GPUs")


def test_the_executor_command_can_be_replaced(site, tmp_path):
    with LocalCluster(tmp_path / "mesos", cpu_agents([1])) as cluster:
        command = f"env LANG=wrapped {sys.executable} -P -m gangline.executor"
        site.serve_on(cluster, "--executor-command", command)
        assert site.environments(clean_env=True)[0]["LANG"] == "wrapped"


def test_a_wrong_credential_is_one_clear_message(site, tmp_path):
    (tmp_path / "wrong").write_text("gangline guess")
    with LocalCluster(tmp_path / "mesos", []) as cluster:
        flags = ("--master", cluster.master.address, "--credential", tmp_path / "wrong")
        (line,) = site.run("serve", "--port", 0, *flags, code=1).stderr.splitlines()
    assert "wants another credential" in line


def test_a_waiting_job_starts_on_an_agent_that_restarts_with_its_first_gpu(site, tmp_path):
    flags = {"reconfiguration_policy": "additive"}
    agent = Agent(gpus=0, flags=flags, executor_env={"GANGLINE_CPU_DEVICES": "1"})
    with LocalCluster(tmp_path / "mesos", [agent, *cpu_agents([1])]) as cluster:
        site.serve_on(cluster)
        site.reach(site.submit(until_exists("/never")), "running")
        site.reason(job := site.submit(["true"]), "waiting for job 1")
        daemon = cluster.agents[0]
        daemon.kill()
        daemon.flags["resources"] = daemon.flags["resources"].replace("gpus:0", "gpus:1")
        daemon.start()
        assert site.reach(job, "succeeded").gpus == 1
