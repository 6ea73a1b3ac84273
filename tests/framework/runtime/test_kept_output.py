"""The server's copy of jobs' output: its bound, its deletion and its gaps."""

import contextlib
import getpass
import math
import os
import shutil
import socket
import subprocess

import psutil
import pytest

import gangline
from gangline.client.api import Api
from gangline.errors import ForbiddenError
from gangline.framework.store.database import Store
from support.installation import shell, until_exists
from support.output import copied, problems
from support.waiting import until

pytestmark = pytest.mark.production

ME = getpass.getuser()
NO_ROOM = f"{ME} keeps 1 KiB of output on the server, and the bound is 1 KiB"


def printing(size):
    return shell(f"yes | head -c {size}")


def run(site, command, state="succeeded", **fields):
    job = site.submit(command, **fields)
    site.reach(job, state)
    site.output(job)
    return job


def refusal(site):
    try:
        site.api.cancel(site.submit(["true"], gpus=99))
    except ForbiddenError as error:
        return str(error)


def as_user(site, user):
    return Api(site.api.connection.url, site.run("token", "create", user).stdout)


def test_past_the_bound_only_that_user_is_refused_until_they_clean(site):
    site.set_limits(output_per_user="1K").serve("--cpu-devices", 1)
    failed = run(site, shell("yes | head -c 600; false"), "failed")
    cut = run(site, printing(800))
    assert len(site.output(cut)[0]) == 424
    assert NO_ROOM in site.run("logs", cut).stderr
    assert NO_ROOM in gangline.Client(site.api.connection.url, site.token).job(cut).logs()
    assert all(words in refusal(site) for words in (NO_ROOM, "output_per_user", "gangline clean"))
    assert NO_ROOM in site.run("retry", failed, code=1).stderr
    assert as_user(site, "daemon").submit({"command": ["true"], "directory": "/", "gpus": 99})

    site.stop(kill=True)
    site.serve()
    until(lambda: refusal(site))
    assert "deleted 600 B of output of 1 job" in site.run("clean", failed).stderr
    until(lambda: len(copied(site, cut)) == 800)
    assert (problems(site, cut), refusal(site)) == ([], None)
    shown = site.run("logs", failed)
    assert (shown.stdout, f"attempt 1's output was deleted by {ME}" in shown.stderr) == ("", True)
    site.api.retry(failed)
    site.reach(failed, "failed")
    assert site.output(failed)[0].startswith("y\n")


def test_an_earlier_attempt_of_an_unfinished_job_is_copied_after_a_restart(site):
    site.set_limits(output_per_user="1K").serve("--cpu-devices", 1)
    job = site.submit(shell("[ $GANGLINE_ATTEMPT = 1 ] || sleep 999; seq 999; false"), retries=1)
    until(lambda: len(copied(site, job)) == 1024)
    site.stop()
    site.set_limits().serve()
    until(lambda: copied(site, job).endswith("\n999\n"))


def test_clean_takes_only_ones_own_finished_jobs(site, tmp_path):
    site.serve("--cpu-devices", 2)
    sweep = site.submit(["echo", "{n}"], sweep={"n": "a,b"})
    site.reach(sweep, "succeeded")
    old, running = run(site, ["echo", "old"]), site.submit(until_exists(tmp_path / "go"))
    site.pids(running, 1)
    other = {"GANGLINE_TOKEN": site.run("token", "create", "daemon").stdout.strip()}
    assert "belongs to" in site.run("clean", old, env=other, code=1).stderr
    everything = ["clean", "--older-than", 0]
    assert "only an admin" in site.run(*everything, "--user", ME, env=other, code=1).stderr
    assert "of 0 jobs" in site.run(*everything, env=other).stderr
    assert "has not ended" in site.run("clean", old, running, code=2).stderr
    assert "give either" in site.run("clean", code=2).stderr
    assert "of 0 jobs" in site.run("clean", "--older-than", "1h").stderr
    assert site.output(old) == {0: "old\n"}
    assert "of 2 jobs" in site.run("clean", sweep).stderr
    assert "of 1 job" in site.run(*everything).stderr
    assert [bool(site.output(job)) for job in (sweep + 1, old, running)] == [False, False, True]


def test_a_link_neither_stops_expiry_nor_is_followed(site, tmp_path):
    site.serve("--cpu-devices", 1)
    jobs = [run(site, ["echo"]) for _ in range(4)]
    site.stop()
    logs = site.home / "logs"
    for job in (jobs[0], jobs[-1]):
        (logs / str(job)).symlink_to(shutil.move(logs / str(job), tmp_path / f"moved-{job}"))
    (logs / str(jobs[1]) / "link").symlink_to(tmp_path / "moved-1")
    shutil.rmtree(logs / str(jobs[2]))
    (logs / str(jobs[2])).symlink_to(tmp_path / "nowhere")
    site.serve("--cpu-devices", 1, "--keep-logs", "0.1s")
    until(lambda: not list(logs.iterdir()), 10)
    assert len(list(tmp_path.glob("moved-*/*/rank-0.0.log"))) == 2
    assert f"{logs / '1'} was a link" in site.server_log.read_text()


def test_a_pruned_jobs_output_is_deleted_but_not_that_of_another_stores_job(site):
    site.serve("--cpu-devices", 1)
    pruned = run(site, ["echo"])
    site.stop()
    with contextlib.closing(Store(site.home / "jobs.db")) as store:
        assert store.prune(ended_before=math.inf) == 1
    logs = site.home / "logs"
    for unknown in range(2, 10):
        os.utime(shutil.copytree(logs / str(pruned), logs / str(unknown)), (0, 0))
    site.serve()
    until(lambda: not (logs / str(pruned)).exists(), 10)
    site.stop()
    assert len(list(logs.iterdir())) == 8


@pytest.mark.root
def test_a_full_disk_on_the_server_is_named_and_the_gap_filled_later(site, tmp_path):
    """The standalone backend's sandbox is a link, to keep it off the small disk."""
    site.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "disk", site.home], check=True)
    try:
        (tmp_path / "sandbox").mkdir()
        (site.home / "sandbox").symlink_to(tmp_path / "sandbox")
        site.serve("--cpu-devices", 1)
        (filler := site.home / "filler").write_bytes(bytes(shutil.disk_usage(site.home).free // 2))
        job = run(site, shell("head -c 15M /dev/zero"))
        assert "is not all copied: the server's disk is full" in problems(site, job)[0]
        run(site, ["true"])
        filler.unlink()
        until(lambda: len(copied(site, job)) == 15 << 20)
        assert problems(site, job) == []
    finally:
        site.stop()
        subprocess.run(["umount", "--lazy", site.home], check=True)


def test_clients_that_stop_reading_hold_little_and_hold_up_nobody(site, tmp_path):
    waits = until_exists(tmp_path / "go")[-1]
    job = site.serve("--cpu-devices", 1).submit(shell(f"head -c 12M /dev/zero; {waits}; echo end"))
    until(lambda: "started" in site.output(job).get(0, ""))
    server = psutil.Process(site.server.pid)
    rss, threads = server.memory_info().rss, server.num_threads()
    request = f"GET /v1/jobs/{job}/logs?follow=true HTTP/1.1\r\nHost: test\r\n"
    with contextlib.ExitStack() as cleanup:
        for _ in range(40):
            stuck = cleanup.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            stuck.sendall(f"{request}Authorization: Bearer {site.token}\r\n\r\n".encode())
            assert stuck.recv(12) == b"HTTP/1.1 200"
        (tmp_path / "go").touch()
        assert site.run("logs", "-f", "--raw", job).stdout.endswith("\nend\n")
        assert server.memory_info().rss < rss + (60 << 20)
        assert server.num_threads() < threads + 10
