"""Every stop ends, whatever the ranks or their executor do, and an admin's stop costs no retry."""

import os
import signal

import psutil
import pytest

from support import master
from support.faults import frozen, hosts_tried, two_agents
from support.installation import shell, until_exists
from support.waiting import alive, until

pytestmark = pytest.mark.production

IGNORES_SIGTERM = shell(
    "trap 'touch warned' TERM; echo started $$; while :; do sleep 0.1; done 2>&-"
)
RESUMES = shell(
    "[ $GANGLINE_ATTEMPT = 2 ] && exec cat checkpoint; trap 'echo saved > checkpoint; exit 1' TERM;"
    "echo started $$; while :; do sleep 0.05; done"
)


@pytest.fixture
def cluster(tmp_path):
    with two_agents(tmp_path) as cluster:
        yield cluster


def test_cancel_ends_jobs_whose_executors_froze_while_starting_and_running(cluster, site):
    """One test for both, since each has to sit out the escalation."""
    running = site.serve_on(cluster).submit(until_exists("/never"), grace="1s")
    (rank,) = site.pids(running, 1)
    site.reach(running, "running")
    (printed,) = site.finish(shell("echo $PPID"), grace="1s")
    executors = [psutil.Process(rank).ppid(), int(printed)]
    for pid in executors:
        os.kill(pid, signal.SIGSTOP)
    starting = site.submit(["touch", "ran"], grace="1s")  # It gets the idle executor.
    until(lambda: "TASK_STAGING" in [task["state"] for task in master.live_tasks(cluster)])

    site.run("cancel", running, starting)
    assert site.reach(starting, "cancelled").attempts[0].started_at is None
    site.reach(running, "cancelled")
    until(lambda: not any(map(alive, [rank, *executors])))
    assert site.finish(["echo"], gpus=2) == ["\n", "\n"]
    assert not (site.folder / "ran").exists()


def test_a_task_that_outlives_its_executors_shutdown_is_given_up(cluster, site):
    """The agent would wait out the job's own grace before it killed the executor."""
    job = site.serve_on(cluster).submit(until_exists("/never"), grace="520w")
    (rank,) = site.pids(job, 1)
    (share,) = site.reach(job, "running").attempts[0].hosts
    with frozen(psutil.Process(rank).ppid()):
        site.run("cancel", "--force", job)
        site.reach(job, "cancelled", timeout_s=90)
        (cordon,) = site.api.cluster().cordons
        assert (cordon.cause, (cordon.device,), alive(rank)) == ("stuck_task", share.devices, True)
    assert site.finish(["echo"], gpus=2) == ["\n", "\n"]
    assert (alive(rank), site.api.cluster().cordons) == (False, ())


def test_a_frozen_idle_executor_that_a_restarted_scheduler_never_knew_is_shut_down(cluster, site):
    running = site.serve_on(cluster).submit(until_exists("/never"))
    (rank,) = site.pids(running, 1)
    (printed,) = site.finish(shell("echo $PPID"), grace="1s")
    os.kill(int(printed), signal.SIGSTOP)
    site.stop(kill=True)
    site.serve()
    until(lambda: not alive(int(printed)))
    assert alive(rank)


def test_a_forced_cancel_skips_the_grace_even_of_a_stop_that_has_begun(cluster, site):
    site.serve_on(cluster)
    jobs = [site.submit(IGNORES_SIGTERM, grace="520w") for _ in range(2)]
    pids = [site.pids(job, 1)[0] for job in jobs]
    site.run("cancel", jobs[0])
    until((site.folder / "warned").exists)
    assert all(map(alive, pids))
    site.run("cancel", "--force", *jobs)
    for job in jobs:
        site.reach(job, "cancelled")
    assert not any(map(alive, pids))


def test_max_grace_also_binds_a_job_that_was_submitted_before_it_was_set(cluster, site):
    job = (
        site.set_limits(max_time_limit="3s").serve_on(cluster).submit(IGNORES_SIGTERM, grace="520w")
    )
    (pid,) = site.pids(job, 1)
    until((site.folder / "warned").exists)
    assert alive(pid)
    site.set_limits(max_time_limit="3s", max_grace="1s")
    assert (site.reach(job, "failed").exit_code, alive(pid)) == (124, False)


@pytest.fixture
def running(cluster, site):
    """A job with no retries, its host, and its rank's pid."""
    job = site.serve_on(cluster).submit(RESUMES)
    (pid,) = site.pids(job, 1)
    ((host,),) = hosts_tried(site.reach(job, "running"))
    return job, host, pid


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
