"""Sharing a cluster between users, and with other frameworks."""

import pytest

from gangline.client.api import Api
from gangline.errors import ForbiddenError
from support import master
from support.faults import recorded, two_agents
from support.installation import Site, shell, until_exists
from support.waiting import until


@pytest.fixture
def cluster(tmp_path):
    with two_agents(tmp_path) as cluster:
        yield cluster


def test_a_second_framework_gets_what_we_cannot_use_and_we_still_start(cluster, site, tmp_path):
    """marathon#1931"""
    site.serve_on(cluster).finish(["true"], gpus=2)
    site.reason(site.submit(["true"], gpus=64), "cannot fit")
    until(lambda: master.metric(cluster, "/calls/decline") and not master.offered_gpus(cluster))
    with Site(tmp_path / "other").serve_on(cluster) as other:
        assert other.finish(["echo"], gpus=2) == ["\n", "\n"]
        assert site.finish(["echo"], gpus=2) == ["\n", "\n"]


def test_two_schedulers_that_each_hold_half_do_not_deadlock(cluster, site, tmp_path):
    with Site(tmp_path / "other").serve_on(cluster, "--hold-timeout", "2s") as other:
        site.serve_on(cluster, "--hold-timeout", "2s")
        blocker = site.submit(recorded(tmp_path))
        site.pids(blocker, 1)
        site.reason(ours := site.submit(["true"], gpus=2), "holding 1")
        theirs = other.submit(["true"], gpus=2)
        (tmp_path / "go").touch()
        assert (site.reach(ours, "succeeded").gpus, other.reach(theirs, "succeeded").gpus) == (2, 2)


def test_the_next_task_reuses_the_executor(cluster, site):
    site.serve_on(cluster)
    first, second = (sorted(site.finish(shell("echo $PPID"), gpus=2)) for _ in range(2))
    assert first == second


def test_preemption_gives_sigterm_and_requeues(cluster, site):
    site.serve_on(cluster)
    (site.home / "limits.yaml").write_text("min_run_time: 0")
    script = """
        trap 'echo saved; exit' TERM; echo started $$
        [ $GANGLINE_ATTEMPT = 2 ] || { sleep 600 & wait; }"""
    guest = site.submit(shell(script), gpus=2, preemptible=True)
    site.pids(guest, 2)
    assert site.finish(["echo"]) == ["\n"]
    assert site.reach(guest, "succeeded").attempts[0].failure.fault == "preemption"
    assert all("saved" in text for text in site.output(guest).values())


def test_limits_priorities_usage_and_filters(cluster, site):
    site.serve_on(cluster)
    limits = site.home / "limits.yaml"
    limits.write_text("gpus_per_user: 1\ndefault_time_limit: 1h\nmax_time_limit: 2h")
    assert "may use 1" in site.run("submit", "--gpus", 2, "--", "true", code=2).stderr
    assert "at most 2h" in site.run("submit", "--time-limit", "3h", "--", "true", code=2).stderr
    running, waiting = site.submit(until_exists("/never")), site.submit(until_exists("/never"))
    assert site.reach(running, "running").time_limit_s == 3600
    site.reason(waiting, "may use only 1")
    limits.write_text("gpus_per_user: lots")
    until(lambda: "the limits stay as they were" in site.server_log.read_text())
    limits.unlink()
    site.reach(waiting, "running")

    user = Api(site.api.connection.url, site.run("token", "create", "daemon").stdout)
    theirs = user.submit({"command": ["true"], "gpus": 64}).id
    for raise_it in (
        lambda: user.update(theirs, 1, None),
        lambda: user.submit({"command": ["a"], "priority": 1}),
    ):
        with pytest.raises(ForbiddenError):
            raise_it()
    assert user.update(theirs, -1, "5m").priority == -1
    assert [job["id"] for job in site.json("list", "--user", "daemon")["jobs"]] == [theirs]

    site.run("update", running, "--time-limit", "1s")
    assert site.reach(running, "failed").exit_code == 124
    site.run("cancel", "--state", "running")
    site.reach(waiting, "cancelled")
    assert [job["id"] for job in site.json("list", "--state", "pending")["jobs"]] == [theirs]
    site.stop()
    assert max(each["share"] for each in site.serve().json("usage")["users"]) == 1
