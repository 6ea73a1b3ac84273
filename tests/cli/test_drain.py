"""`gangline drain`, and how cordons are shown."""

import time

import pytest

from gangline.cli.render.cordons import print_cordons
from gangline.client.api import Api
from gangline.errors import ForbiddenError, InvalidRequestError, NotFoundError
from gangline.localcluster.cluster import cpu_agents
from gangline.protocol.api_types import Cordon
from support.installation import Site, site_on_mesos, until_exists
from support.waiting import until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 2) as site:
        site.finish(["true"])
        yield site


@pytest.fixture
def host(shared):
    return shared.api.cluster().hosts[0].name


@pytest.fixture
def site(shared, host):
    yield shared
    shared.clear()
    shared.api.uncordon(host, None)


def running(site, path="/never", **fields):
    return site.reach(site.submit(until_exists(path), **fields), "running").id


def test_with_no_deadline_jobs_finish(site, host, tmp_path):
    job = running(site, tmp_path / "go")
    with site.start("drain", host, "--wait") as drain:
        said = drain.stderr.readline()
        (tmp_path / "go").touch()
        assert f"{host} is drained" in drain.stderr.read()
    assert f"job {job} may finish, as only --by requeues jobs" in said
    ended = site.api.status(job)
    assert (drain.returncode, ended.state, len(ended.attempts)) == (0, "succeeded", 1)


def test_a_deadline_of_now_requeues_jobs_or_fails_them_with_a_warning(site, host):
    job, fragile = running(site), running(site, no_requeue=True)
    said = site.run("drain", host, "--by", "0s", "--wait", "--reason", "fans").stderr
    assert f"requeueing job {job} now" in said
    assert f"warning: because of --no-requeue, job {fragile} will fail now" in said
    assert [site.api.status(each).state for each in (job, fragile)] == ["pending", "failed"]
    site.reason(job, "fans")
    site.api.uncordon(host, None)
    site.reach(job, "running")


def test_a_drain_is_shown_until_uncordon_ends_it_and_the_wait(site, host):
    job = running(site)
    with site.start("drain", host, "--by", "2h30m", "--wait", "--reason", "\x1b[2J") as drain:
        try:
            said = drain.stderr.readline()
            shown = site.run("devices", "--cluster").stdout
            metrics = site.api.connection.send("GET", "/metrics").decode()
        finally:
            site.api.uncordon(host, None)
        assert "was uncordoned" in drain.stderr.read()
    assert (drain.returncode, site.api.status(job).state) == (1, "running")
    assert f"requeueing job {job} in 2h30m, if still there" in said
    assert f"{host} all admin requeues its jobs in 2h" in " ".join(shown.split())
    assert shown.endswith("  \\x1b[2J\n")
    assert f'gangline_cordons{{cause="admin",device="",host="{host}"}} 1.0' in metrics


def test_what_cannot_be_drained(site, host):
    token = site.api.connection.request("POST", "/v1/tokens", dict, {"user": "someone"})["token"]
    with pytest.raises(ForbiddenError, match="only an admin can drain"):
        Api(site.api.connection.url, token).drain(host)
    with pytest.raises(NotFoundError, match="there is no host cpu-0"):
        site.api.drain("cpu-0")
    with pytest.raises(InvalidRequestError, match="by: '30' is not a duration"):
        site.api.drain(host, "30")
    assert site.api.cluster().cordons == ()


def test_each_cordon_is_shown_with_its_cause_and_deadline(capsys, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000)
    print_cordons(
        [
            Cordon(host="c", drain_at=940, reason="fans"),
            Cordon(host="b", device="GPU-1", cause="gpu_fault", reason="Xid 79"),
            Cordon(host="a", cause="quarantine", until=1300, reason="jobs 1, 2 and 3 failed"),
        ]
    )
    assert capsys.readouterr().out.splitlines() == [
        "CORDONED  DEVICE  CAUSE       DEADLINE                  REASON",
        "a         all     quarantine  ends in 5m                jobs 1, 2 and 3 failed",
        "b         GPU-1   gpu_fault   -                         Xid 79",
        "c         all     admin       requeued its jobs 1m ago  fans",
    ]


def test_a_health_script_needs_an_absolute_path(site):
    assert "not an absolute path" in site.run("serve", "--health-script", "check", code=2).stderr


@pytest.mark.production
def test_a_health_script_cordons_a_machine_with_no_mesos(tmp_path):
    script = tmp_path / "check"
    script.write_text(f"#!/bin/sh\n[ -e {tmp_path}/mended ] || ! echo no fans\n")
    script.chmod(0o755)
    with Site(tmp_path).serve("--health-script", script, "--health-interval", "1s") as site:
        (cordon,) = until(lambda: site.api.cluster().cordons)
        assert (cordon.cause, "no fans" in cordon.reason) == ("health_script", True)
        (tmp_path / "mended").touch()
        site.finish(["true"], gpus=0)


@pytest.mark.production
def test_the_wait_outlasts_a_restart_of_the_server(tmp_path):
    with site_on_mesos(tmp_path, cpu_agents([1])) as site:
        job = running(site, tmp_path / "go")
        with site.start("drain", "gpu-1", "--wait") as drain:
            try:
                assert "cordoned gpu-1" in drain.stderr.readline()
                site.stop(kill=True)
                assert "trying again" in drain.stderr.readline()
                site.serve()
                assert site.run("exec", job, "--", "echo", "alive").stdout == "alive\n"
                assert drain.poll() is None
            finally:
                (tmp_path / "go").touch()
            assert drain.wait(60) == 0
        assert site.api.status(job).state == "succeeded"
