"""A pause of the scheduler, or a step of its clock, kills and delays nothing."""

import contextlib
import email.utils
import http.client
import time
from pathlib import Path

import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support import master
from support.faults import frozen, recorded, starts
from support.installation import shell
from support.waiting import until

pytestmark = pytest.mark.production

# libfaketime 0.9.10 fails the call behind `time.sleep` with EINVAL if the monotonic clock is real.
SLEEP_BY_SELECT = "import select, time; time.sleep = lambda s: select.select([], [], [], s)"


@pytest.fixture
def cluster(tmp_path):
    with LocalCluster(tmp_path / "mesos", cpu_agents([2])) as cluster:
        yield cluster


def test_a_pause_just_after_a_launch_kills_nothing(cluster, site, tmp_path):
    site.serve_on(cluster, "--start-timeout", "8s").finish(["true"])
    script = "sleep 10; touch overdue; until [ -e go ]; do sleep 0.05; done"
    with contextlib.ExitStack() as pause:
        with frozen(cluster.agents[0].process.pid):  # so that no update arrives before the pause
            job = site.submit(shell(script))
            until(lambda: master.live_tasks(cluster))
            pause.enter_context(frozen(site.server.pid))
        until((tmp_path / "overdue").exists)
    site.reach(job, "running")
    (tmp_path / "go").touch()
    assert len(site.reach(job, "succeeded").attempts) == 1


@pytest.fixture
def step_clock(cluster, site, tmp_path):
    """Serve under libfaketime, and return a function that sets how far off that one clock is."""
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    offset = tmp_path / "clock"
    offset.write_text("+0\n")
    (tmp_path / "sitecustomize.py").write_text(SLEEP_BY_SELECT)
    site.env |= {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    site.serve_on(cluster)

    def servers_lead_s():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.port)) as connection:
            connection.request("GET", "/health")
            date = connection.getresponse().headers["Date"]
        return email.utils.parsedate_to_datetime(date).timestamp() - time.time()

    def step(seconds):
        (tmp_path / "next").write_text(f"{seconds:+}\n")
        (tmp_path / "next").replace(offset)
        until(lambda: abs(servers_lead_s() - seconds) < 5)

    return step


def test_a_step_back_of_the_clock_delays_no_job(site, step_clock):
    site.finish(["true"])
    step_clock(-45)
    site.reach(site.submit(["true"]), "succeeded", timeout_s=30)


def test_a_step_forward_of_the_clock_uses_up_no_time_limit(site, step_clock, tmp_path):
    job = site.submit(recorded(tmp_path), time_limit="1h")
    site.reach(job, "running")
    step_clock(2 * 3600)
    assert site.finish(shell("sleep 1; echo"), time_limit="1h") == ["\n"]
    (tmp_path / "go").touch()
    site.reach(job, "succeeded")
    assert starts(tmp_path) == [f"{job}.0"]
