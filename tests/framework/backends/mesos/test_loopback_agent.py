import ctypes
import os
import subprocess

import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.installation import Site

_CLONE_NEWNET = 0x40000000


@pytest.fixture
def routable_address():
    """Move this thread and its children to a network namespace that has one more address."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(
                "ip link set lo up && ip addr add 10.9.0.1 dev lo", shell=True, check=True
            )
            yield "10.9.0.1"
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


@pytest.mark.production
@pytest.mark.root
def test_an_agent_with_a_loopback_address_shares_no_gang_with_others(routable_address, tmp_path):
    """sparkrun#249"""
    cluster = LocalCluster(tmp_path / "mesos", cpu_agents([2, 1, 1]))
    for agent, address in zip(cluster.agents, ["127.0.1.1", *[routable_address] * 2], strict=True):
        agent.flags["ip"] = address
    with cluster, Site(tmp_path).serve_on(cluster) as site:
        ranks = site.environments(gpus=2, hosts=2)
        assert [rank["MASTER_ADDR"] for rank in ranks] == [routable_address] * 2
        assert site.environments(gpus=2)[0]["MASTER_ADDR"] == "127.0.1.1"
        assert "127.0.1.1" in site.reason(site.submit(["true"], gpus=4), "--ip")
        assert "start its agent with --ip" in site.run("devices", "--cluster").stderr
