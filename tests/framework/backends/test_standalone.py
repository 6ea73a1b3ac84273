"""`gangline serve` with no master."""

import psutil
import pytest

from support.installation import shell, until_exists
from support.waiting import alive, until


@pytest.fixture
def site(site):
    return site.serve("--cpu-devices", 2)


def test_jobs_take_turns_on_this_machines_devices(site, tmp_path):
    first = site.submit(until_exists(tmp_path / "go"))
    site.pids(first, 1)
    gang = site.submit(shell("echo $GANGLINE_DEVICE_IDS"), gpus=2)
    assert "waiting for job 1" in site.reason(gang, "holding 1")
    (tmp_path / "go").touch()
    site.reach(gang, "succeeded")
    assert site.output(gang) == {0: "cpu-0\n", 1: "cpu-1\n"}


def test_stopping_the_server_stops_its_ranks_and_a_restart_runs_them_again(site, tmp_path):
    job = site.submit(until_exists(tmp_path / "go"))
    (pid,) = site.pids(job, 1)
    site.stop()
    assert not alive(pid)
    (tmp_path / "go").touch()
    assert len(site.serve().reach(job, "succeeded").attempts) == 2


def test_ranks_do_not_outlive_a_killed_server(site):
    (pid,) = site.pids(site.submit(until_exists("/never")), 1)
    site.stop(kill=True)
    assert until(lambda: not alive(pid))


def test_ranks_do_not_outlive_a_killed_executor(site):
    job = site.submit(until_exists("/never"))
    (pid,) = site.pids(job, 1)
    psutil.Process(pid).parent().kill()
    site.pids(job, 1, attempts=2)
    assert not alive(pid)
