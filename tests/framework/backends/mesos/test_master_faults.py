"""Masters that die, and maintenance."""

import time

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster
from support.faults import QUICK_PINGS, recorded, starts, two_agents
from support.waiting import alive, until
from support.zookeeper import zookeeper

pytestmark = pytest.mark.production


@pytest.mark.zookeeper
def test_the_scheduler_follows_a_new_leader_and_gangs_run_on(site, tmp_path):
    with zookeeper(tmp_path / "zk") as url, two_agents(tmp_path, zookeeper=url) as cluster:
        job = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2)
        pids = site.pids(job, 2)
        cluster.call("GET_AGENTS")
        cluster.master.kill()
        queued = site.submit(["true"], gpus=2)
        cluster.wait_for_agents(2)
        until(lambda: f"master at {cluster.master.address}" in site.server_log.read_text())
        assert all(map(alive, pids))
        (tmp_path / "go").touch()
        site.reach(queued, "succeeded")
        assert (len(site.reach(job, "succeeded").attempts), len(starts(tmp_path))) == (1, 2)


def test_a_gang_that_ends_while_a_lone_master_is_down(site, tmp_path):
    with two_agents(tmp_path, master_flags=QUICK_PINGS) as cluster:
        job = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2)
        pids = site.pids(job, 2)
        cluster.master.kill()
        site.reason(queued := site.submit(["true"]), "not connected to the Mesos master")
        (tmp_path / "go").touch()
        until(lambda: not any(map(alive, pids)))
        cluster.master.start()
        site.reach(queued, "succeeded")
        assert (len(site.reach(job, "succeeded").attempts), len(starts(tmp_path))) == (1, 2)


def test_no_job_runs_into_maintenance_and_inverse_offers_are_answered(site, tmp_path):
    def answers():
        machines = cluster.call("GET_MAINTENANCE_STATUS")["status"]["draining_machines"]
        return [status["status"] for status in machines[0].get("statuses", [])]

    agent = Agent(gpus=2, executor_env={"GANGLINE_CPU_DEVICES": "2"})
    with LocalCluster(tmp_path / "mesos", [agent]) as cluster:
        site.serve_on(cluster).pids(site.submit(recorded(tmp_path), time_limit="10m"), 1)
        for hours, answer in ((1, "ACCEPT"), (0.1, "DECLINE")):
            window = {
                "machine_ids": [{"hostname": "gpu-1", "ip": "127.0.0.1"}],
                "unavailability": {
                    "start": {"nanoseconds": int((time.time() + 3600 * hours) * 1e9)}
                },
            }
            cluster.call("UPDATE_MAINTENANCE_SCHEDULE", schedule={"windows": [window]})
            until(lambda answer=answer: answers() == [answer])
        long = site.submit(["true"], time_limit="2h")
        site.reason(long, "maintenance is scheduled")
        assert site.finish(["echo"], time_limit="1m") == ["\n"]
        cluster.call("UPDATE_MAINTENANCE_SCHEDULE", schedule={})
        site.reach(long, "succeeded")
