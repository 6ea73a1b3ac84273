"""Agents that join, are drained, and come back."""

import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support import master
from support.installation import shell
from support.waiting import alive, until

pytestmark = pytest.mark.production


def agent_id(cluster):
    (agent,) = cluster.call("GET_AGENTS")["agents"]
    return agent["agent_info"]["id"]


def test_an_agent_that_joins_an_idle_cluster_is_probed(site, tmp_path):
    cluster = LocalCluster(tmp_path / "mesos", cpu_agents([1]))
    late = cluster.agents.pop()
    with cluster:
        site.serve_on(cluster)
        until(lambda: master.metric(cluster, "/calls/suppress"))
        cluster.agents.append(late)
        late.start()
        # Before the slowest survey, which comes after 30 s.
        assert until(lambda: site.api.cluster().devices, timeout_s=25)[0]["id"] == "cpu-0"


def test_a_drain_cuts_the_grace_short_and_the_agent_can_be_reactivated(site, tmp_path):
    script = "trap '' TERM; echo started $$; [ $GANGLINE_ATTEMPT != 1 ] || exec sleep 600"
    with LocalCluster(tmp_path / "mesos", cpu_agents([1])) as cluster:
        job = site.serve_on(cluster).submit(shell(script), grace="10m")
        (pid,) = site.pids(job, 1)
        grace = {"seconds": 1}
        cluster.call("DRAIN_AGENT", agent_id=agent_id(cluster), max_grace_period=grace)
        until(lambda: not alive(pid))
        failure = site.reach(job, "pending").attempts[0].failure
        assert (failure.fault, failure.message) == ("cluster", "on gpu-1: its agent was drained")
        until(lambda: cluster.call("GET_AGENTS")["agents"][0]["drain_info"]["state"] == "DRAINED")
        cluster.call("REACTIVATE_AGENT", agent_id=agent_id(cluster))
        site.reach(job, "succeeded")
