"""An admin moves jobs off a host, at no cost to them."""

import pytest

from support.faults import hosts_tried, two_agents
from support.installation import shell
from support.waiting import alive

pytestmark = pytest.mark.production

RESUMES = shell(
    "[ $GANGLINE_ATTEMPT = 2 ] && exec cat checkpoint; trap 'echo saved > checkpoint; exit 1' TERM;"
    "echo started $$; while :; do sleep 0.05; done"
)


@pytest.fixture
def running(site, tmp_path):
    """A job with no retries, its host, and its rank's pid."""
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(RESUMES)
        (pid,) = site.pids(job, 1)
        ((host,),) = hosts_tried(site.reach(job, "running"))
        yield job, host, pid


def assert_resumed_elsewhere(site, job, host):
    first, second = hosts_tried(site.reach(job, "succeeded"))
    assert first == [host] != second
    assert site.output(job)[0].endswith("saved\n")


def test_requeue_keeps_a_jobs_dependants(site, running):
    job, host, _ = running
    dependant = site.submit(["cat", "checkpoint"], after=[job])
    site.run("cordon", host)
    site.run("requeue", job)
    assert_resumed_elsewhere(site, job, host)
    site.reach(dependant, "succeeded")


def test_a_drain_with_no_time_left_moves_a_job_and_waits_until_it_has_gone(site, running):
    job, host, pid = running
    site.run("drain", host, "--by", "0s", "--wait")
    assert not alive(pid)
    assert_resumed_elsewhere(site, job, host)
    assert [cordon.host for cordon in site.api.cluster().cordons] == [host]


def test_a_drains_deadline_survives_a_restart_of_the_scheduler(site, running):
    job, host, _ = running
    site.run("drain", host, "--by", "8s")
    (cordon,) = site.api.cluster().cordons
    site.stop(kill=True)
    assert_resumed_elsewhere(site.serve(), job, host)
    assert (site.folder / "checkpoint").stat().st_mtime > cordon.drain_at - 1
