"""`gangline serve` with no master."""

import contextlib
import os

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


def test_a_frozen_executor_holds_up_neither_other_jobs_nor_the_servers_stop(site):
    stuck = site.submit(until_exists("/never"))
    (pid,) = site.pids(stuck, 1)
    site.reach(stuck, "running")
    executor = psutil.Process(pid).parent()
    executor.suspend()
    try:
        # This command is larger than a pipe holds.
        body = {"command": ["echo", *["x" * 100_000] * 20]}
        stream = site.api.connection.stream("POST", f"/v1/jobs/{stuck}/exec", dict, body)
        for _ in range(3):
            next(stream)
        assert site.finish(["echo", "hello"]) == ["hello\n"]
        stream.close()
        site.stop()
        assert not alive(pid)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            executor.resume()


def test_an_executor_that_cannot_be_started_at_once_holds_up_nothing(site):
    log = site.home / "sandbox" / "executors.log"
    os.mkfifo(log)  # Opening it blocks, as on a disk that hangs, until it has a reader.
    job = site.submit(["echo", "hello"])
    try:
        site.reach(job, "starting")
        assert site.api.cancel(site.submit(["true"], gpus=2)).state == "cancelled"
    finally:
        reader = os.open(log, os.O_RDONLY | os.O_NONBLOCK)
    site.reach(job, "succeeded")
    os.close(reader)


@pytest.mark.production
def test_malformed_lines_from_an_executor_are_passed_over(site, tmp_path):
    lines = 'Welcome!\n{"task_id": "1", "phase": "ready", "inventory": {"devices": 1}}'
    noise = f"import sys\nif '--standalone' in sys.argv: print({lines!r}, flush=True)"
    (tmp_path / "sitecustomize.py").write_text(noise)
    site.stop()
    site.env["PYTHONPATH"] = str(tmp_path)
    job = site.serve().submit(["true"])
    site.reach(job, "succeeded", timeout_s=20)
    assert site.server_log.read_text().count("ignoring a malformed message") == 2
