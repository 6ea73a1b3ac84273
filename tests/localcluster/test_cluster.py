import http.client
import socket

import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from gangline.localcluster.download import download
from gangline.localcluster.install import LocalClusterError
from support.waiting import alive, until


def test_the_master_and_agents_demand_the_credential(tmp_path):
    with LocalCluster(tmp_path, cpu_agents([1])) as cluster:
        assert cluster.call("GET_VERSION")["version_info"]["version"] == "1.11.0"
        master, agent = cluster.master.address, cluster.agents[0].address
        for address, path in (
            (master, "/api/v1/scheduler"),
            (master, "/api/v1"),
            (agent, "/api/v1"),
        ):
            connection = http.client.HTTPConnection(address)
            connection.request("POST", path, "{}", {"Content-Type": "application/json"})
            assert connection.getresponse().status == 401
            connection.close()
        assert not cluster.credential_file.stat().st_mode & 0o077


def test_a_port_in_use_is_reported(tmp_path):
    with socket.socket() as other_socket:
        other_socket.bind(("127.0.0.1", 0))
        cluster = LocalCluster(tmp_path, [], port=other_socket.getsockname()[1])
        with pytest.raises(LocalClusterError, match="Cannot listen on"), cluster:
            pass


def test_no_other_socket_can_take_a_daemons_port_before_it_starts(tmp_path):
    cluster = LocalCluster(tmp_path, cpu_agents([1]))
    for daemon in (cluster.master, *cluster.agents):
        with socket.socket() as other_socket, pytest.raises(OSError, match="already in use"):
            other_socket.bind(("127.0.0.1", int(daemon.flags["port"])))
    with cluster:
        assert len(cluster.call("GET_AGENTS")["agents"]) == 1


def test_a_flag_that_would_do_nothing_is_refused(tmp_path):
    cluster = LocalCluster(tmp_path, [], master_flags={"acls": "{}"})
    with pytest.raises(LocalClusterError, match="--acls is not supported"), cluster:
        pass


def test_a_download_with_the_wrong_digest_is_refused(tmp_path):
    with pytest.raises(OSError, match="pinned SHA-256"):
        download("pymesos", tmp_path / "pymesos-0.3.15.tar.gz", "0" * 64)


@pytest.mark.production
@pytest.mark.parametrize("agent_died", [False, True])
def test_stopping_during_a_launch_leaves_no_process(site, tmp_path, agent_died):
    with LocalCluster(tmp_path / "mesos", cpu_agents([1])) as cluster:
        # The launcher halts before it becomes an executor, or has an executor's variables.
        launcher, pid_file = cluster.folder / "bin" / "mesos-containerizer", tmp_path / "pid"
        halt = f"echo $$ > {pid_file}.new; mv {pid_file}.new {pid_file}; kill -STOP $$; exec "
        launcher.write_text(launcher.read_text().replace("exec ", halt, 1))
        site.serve_on(cluster)  # which probes the host
        until(pid_file.exists)
        if agent_died:
            cluster.agents[0].kill()
    until(lambda: not alive(int(pid_file.read_text())), timeout_s=5)
