"""An admin's health script, on real Mesos."""

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster
from support.installation import shell
from support.waiting import until

pytestmark = pytest.mark.production

# The sandbox's path names the agent.
SCRIPT = """#!/bin/sh
case $PWD in */gpu-1/*)
    echo >> {folder}/runs
    [ ! -e {folder}/sick ] || {{ echo "ib0 is down"; exit 1; }}
esac
"""


@pytest.fixture
def cluster(tmp_path):
    with LocalCluster(tmp_path / "mesos", [Agent(gpus=1), Agent(gpus=1)]) as cluster:
        yield cluster


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "health"
    path.write_text(SCRIPT.format(folder=tmp_path))
    path.chmod(0o755)
    return path


def cordons(site):
    return [(each.host, each.cause, each.reason) for each in site.api.cluster().cordons]


def test_a_host_is_cordoned_for_as_long_as_its_script_fails(site, cluster, script, tmp_path):
    (tmp_path / "sick").touch()
    site.serve_on(cluster, "--health-script", script, "--health-interval", "2s")
    ((host, cause, reason),) = until(lambda: cordons(site))
    assert (host, cause, "ib0 is down" in reason) == ("gpu-1", "health_script", True)
    assert "ib0 is down" in site.run("devices", "--cluster").stdout
    both = site.submit(["true"], gpus=2)
    site.reason(both, "cordoned")

    (tmp_path / "sick").unlink()
    site.reach(both, "succeeded")
    assert cordons(site) == []


def test_the_script_runs_after_a_fault(site, cluster, script, tmp_path):
    site.serve_on(cluster, "--health-script", script, "--health-interval", "1h")
    until((tmp_path / "runs").exists)
    site.submit(shell(f"touch {tmp_path}/sick; exit 1"), require=["host=gpu-1"])
    assert [host for host, *_ in until(lambda: cordons(site))] == ["gpu-1"]


def test_a_missing_script_is_shown_and_cordons_nothing(site, cluster):
    site.serve_on(cluster, "--health-script", "/no/where")
    problem = "cannot run the health script /no/where"
    until(lambda: problem in site.run("devices", "--cluster").stdout)
    assert len(site.finish(["echo"], gpus=2)) == 2
    assert cordons(site) == []
