"""Probes that fail, hang or find a host on which CUDA cannot start."""

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from support.gpus import Machine, nvidia
from support.waiting import until

pytestmark = pytest.mark.production


def agent_of(machine, **env):
    return Agent(gpus=len(machine.ids), executor_env=machine.env | env)


def test_a_probe_that_timed_out_is_reported_and_tried_again(site, drivers, tmp_path):
    hung = {"nvml_init_fault": "hang", "cuda_init_fault": "hang", "platform0": []}
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(1)], **hung)
    with LocalCluster(tmp_path / "mesos", [agent_of(machine, GANGLINE_PROBE_TIMEOUT="3")]) as mesos:
        job = site.serve_on(mesos).submit(["true"])
        assert "--cpu-devices" not in site.reason(job, "NVML: the driver: no answer in")
        assert "NVML: the driver: no answer in" in site.run("devices", "--cluster").stderr
        machine.host |= dict.fromkeys(hung)
        machine.save()
        site.reach(job, "succeeded")


def test_a_host_where_cuda_cannot_start_takes_no_gpu_job_until_it_can(site, drivers, tmp_path):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(1)], cuda_init_fault=802)
    with LocalCluster(tmp_path / "mesos", [agent_of(machine)]) as cluster:
        job = site.serve_on(cluster).submit(["true"])
        site.reason(job, "gpu-1 cannot use 1 GPU: CUDA: does not start")
        assert "CUDA: does not start" in site.run("devices", "--cluster").stderr
        assert site.finish(["echo"], gpus=0) == ["\n"]
        assert site.api.status(job).attempts == ()
        machine.host["cuda_init_fault"] = None
        machine.save()
        site.reach(job, "succeeded")


@pytest.mark.root
def test_a_probe_user_that_the_agents_lack_is_named_with_the_cure(site, tmp_path):
    agent = Agent(flags={"switch_user": "true"}, executor_env=cpu_agents([1])[0].executor_env)
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        site.serve_on(cluster, "--probe-user", "no_such_user")
        reason = site.reason(site.submit(["true"], require=["type=cpu"]), "could not be probed")
        assert "there is no user no_such_user" in reason
        assert "--probe-user" in until(lambda: site.api.cluster().hosts[0].problems)[0]
