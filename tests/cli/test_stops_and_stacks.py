"""`cancel --force`, `requeue`, `stacks` and the limits on stalls and grace, with no Mesos."""

import contextlib
import http.server
import sys
import threading

import pytest

import gangline
from gangline.client.api import Api
from gangline.errors import ForbiddenError, InvalidRequestError
from support.installation import Site, shell, until_exists

DEAF = shell("trap '' TERM; echo started $$; while :; do sleep 0.1; done")
STUCK = """
import os, time
def read_shard(): print("started", os.getpid()); time.sleep(999)
def all_reduce(): print("started", os.getpid()); time.sleep(999)
read_shard() if os.environ["RANK"] == "1" else all_reduce()
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 3) as site:
        (site.folder / "stuck.py").write_text(STUCK)
        yield site


@pytest.fixture
def site(shared):
    yield shared
    (shared.home / "limits.yaml").unlink(missing_ok=True)
    shared.api.cancel_matching(None, None, force=True)
    shared.clear()


def someone_else(site, admin=False):
    token = site.api.connection.request(
        "POST", "/v1/tokens", dict, {"user": "someone", "admin": admin}
    )
    return Api(site.api.connection.url, token["token"])


def fields(site, job):
    return site.api.status(job, with_fields=True).fields


def test_force_cuts_short_a_stop_that_has_begun(site):
    job = site.submit(DEAF, grace="1h")
    site.pids(job, 1)
    with pytest.raises(ForbiddenError):
        someone_else(site).cancel(job, force=True)
    site.api.cancel(job)
    site.reason(job, "stopping")
    with pytest.raises(InvalidRequestError, match="already stopping"):
        site.api.requeue(job)
    site.run("cancel", "--force", job)
    site.reach(job, "cancelled")


def test_force_works_with_the_filters_and_from_python(site):
    first, second = (site.submit(DEAF, grace="1h") for _ in range(2))
    site.pids(first, 1)
    site.pids(second, 1)
    job = gangline.Client(site.api.connection.url, site.token).job(first)
    job.cancel(force=True)
    assert job.wait(60) == "cancelled"
    assert "cancelled 1 job" in site.run("cancel", "--state", "running", "--force").stderr
    site.reach(second, "cancelled")


def test_an_older_server_does_not_take_force_for_a_plain_cancel(site):
    cancels = []

    class OlderServer(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            if self.path.partition("?")[0] in ("/v1/cancel", "/v1/jobs/1/cancel"):
                cancels.append(self.path)
            self.send_error(404)

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), OlderServer))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        env = {"GANGLINE_URL": f"127.0.0.1:{server.server_port}", "GANGLINE_TOKEN": "t"}
        for target in (["1"], ["--state", "running"]):
            assert "older" in site.run("cancel", "--force", *target, env=env, code=1).stderr
    assert cancels == []


def test_requeue_keeps_a_jobs_dependents(site, tmp_path):
    job = site.submit(until_exists(tmp_path / "go"))
    dependent = site.submit(["true"], after=[job])
    site.pids(job, 1)
    with pytest.raises(ForbiddenError):
        someone_else(site).requeue(job)
    assert f"requeueing job {job}" in site.run("requeue", job).stderr
    site.pids(job, 1, attempts=2)
    (tmp_path / "go").touch()
    site.reach(dependent, "succeeded")
    with pytest.raises(InvalidRequestError, match=f"has already ended.*submit --like {job}"):
        site.api.requeue(job)


def test_an_admin_requeues_a_sweeps_running_members(site):
    sweep = site.submit([*until_exists("/never"), "{n}"], sweep={"n": [1, 2]}, max_parallel=1)
    site.pids(sweep + 1, 1)
    someone_else(site, admin=True).requeue(sweep)
    site.pids(sweep + 1, 1, attempts=2)
    assert site.api.status(sweep + 2).attempts == ()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "already in the queue"),
        ({"no_requeue": True}, "was submitted with --no-requeue"),
        ({"sweep": {"n": [1]}}, "no member of sweep"),
    ],
)
def test_what_cannot_be_requeued(site, given, words):
    with pytest.raises(InvalidRequestError, match=words):
        site.api.requeue(site.submit(["echo", "{n}"], gpus=99, **given))


def test_stacks_puts_the_odd_rank_first_and_is_for_the_jobs_user_alone(site):
    job = site.submit([sys.executable, "stuck.py"], gpus=3)
    site.pids(job, 3)
    site.reach(job, "running")
    summary, odd, usual = site.run("stacks", job).stdout.split("\n\n")
    assert "read_shard" in summary
    assert odd.startswith("rank 1:\n  read_shard (")
    assert usual.startswith("ranks 0, 2:\n  all_reduce (")
    assert [group["ranks"] for group in site.json("stacks", job)["groups"]] == [[1], [0, 2]]
    with pytest.raises(ForbiddenError, match="only that user can take its stacks"):
        someone_else(site, admin=True).stacks(job)


def test_a_job_that_is_not_running_has_no_stacks(site):
    with pytest.raises(InvalidRequestError, match=r"is not running; its state is pending$"):
        site.api.stacks(site.submit(["true"], gpus=99))


@pytest.mark.production
def test_a_stall_is_counted_and_its_stacks_are_kept_for_those_who_see_the_output(site):
    (site.home / "limits.yaml").write_text("default_stall_timeout: 5s")
    job = site.submit([sys.executable, "stuck.py"], gpus=3)
    assert site.reach(job, "failed").exit_code == 124
    assert "rank 1:\n      read_shard (" in site.run("status", job).stdout
    assert f"`gangline status {job}` shows" in site.run("stacks", job, code=2).stderr
    assert someone_else(site, admin=True).status(job).attempts[0].stacks
    assert b"read_shard" not in someone_else(site).connection.send("GET", "/v1/jobs")
    assert b"\ngangline_stalls_total 1.0\n" in site.api.connection.send("GET", "/metrics")


@pytest.mark.production
def test_status_shows_a_rank_that_exits_while_the_others_run_on(site):
    job = site.submit(shell('[ "$RANK" = 0 ] || sleep 999'), gpus=3)
    site.reason(job, "running 2 of 3 ranks")
    text = site.run("status", job).stdout
    assert "rank 0: exited with code 0\n  rank 1: running, silent for" in text


def test_the_sites_default_stall_timeout_applies_unless_a_job_has_its_own(site):
    (site.home / "limits.yaml").write_text("default_stall_timeout: 30m")
    for given, stored in ((None, "1800s"), ("0s", "0s"), ("2h", "2h")):
        job = site.submit(["true"], gpus=99, stall_timeout=given)
        assert fields(site, job)["stall_timeout"] == stored


def test_max_grace_refuses_a_longer_grace_and_shortens_the_default(site):
    earlier = site.submit(["true"], gpus=99)
    (site.home / "limits.yaml").write_text("max_grace: 3s")
    for grace in ("10s", "520w"):
        with pytest.raises(InvalidRequestError, match=f"{grace} is too long.* at most 3s"):
            site.submit(["true"], grace=grace)
    assert fields(site, site.submit(["true"], gpus=99, grace="2s"))["grace"] == "2s"
    assert fields(site, site.submit(["true"], gpus=99))["grace"] == "3s"
    assert fields(site, int(site.run("submit", "--like", earlier).stdout))["grace"] == "3s"
