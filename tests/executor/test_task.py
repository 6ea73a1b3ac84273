"""A task's steps from launch to final report, with real child processes."""

import os
import signal
import socket
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

from gangline.protocol import sandbox_paths
from support.executor import LAUNCH, Executor
from support.installation import shell, until_exists
from support.waiting import alive, until

ONE_DEVICE = {"GANGLINE_CPU_DEVICES": "1"}


def test_no_rank_runs_before_its_own_go(tmp_path):
    with Executor(tmp_path, ["touch", "ran"], ranks_by_host=(1, 1)) as executor:
        assert executor.report().phase == "ready"
        executor.go("another task")
        executor.kill_task()
        assert executor.report().phase == "killed"
    assert not (tmp_path / "ran").exists()


def test_a_rank_gets_sigterm_first(tmp_path):
    script = "trap 'touch saved; exit' TERM; echo ready; while :; do sleep 0.02; done"
    with Executor(tmp_path, shell(script)) as executor:
        executor.output()
        executor.kill_task()
        assert executor.result().phase == "killed"
    assert (tmp_path / "saved").exists()


def test_a_daemon_that_ignores_sigterm_is_gone_before_the_task_ends(tmp_path):
    script = "trap '' TERM; (setsid sleep 600 & echo $!)"
    with Executor(tmp_path, shell(script), grace_s=0.2) as executor:
        assert executor.result().phase == "finished"
        assert not alive(int(executor.output()))


def test_a_failure_is_reported_while_its_peers_are_still_stopping(tmp_path):
    script = """
        [ $RANK = 1 ] && { until [ -e armed ]; do sleep 0.02; done; echo boom; exit 3; }
        trap '' TERM; touch armed; until [ -e release ]; do sleep 0.02; done"""
    with Executor(tmp_path, shell(script), ranks_by_host=(2,)) as executor:
        early = executor.report_where(lambda report: report.failure)
        assert (early.phase, early.failure.rank, early.failure.exit_code) == ("running", 1, 3)
        (tmp_path / "release").touch()
        assert executor.result().failure.last_lines == ("boom",)


def test_a_rank_has_its_own_process_group_in_the_executors_session(tmp_path):
    with Executor(tmp_path, until_exists("/never")) as executor:
        pid = int(executor.output().split()[-1])
        assert (os.getpgid(pid), os.getsid(pid)) == (pid, os.getsid(executor.pid))


def test_a_device_stays_locked_while_a_ranks_child_outlives_the_executor(tmp_path):
    def second_job():
        with Executor(tmp_path / "second", ["true"], ONE_DEVICE, gpus=1) as second:
            return second.result()

    with Executor(
        tmp_path / "first", shell("sleep 600 & echo $!; wait"), ONE_DEVICE, gpus=1
    ) as first:
        pid = int(first.output())
        first.kill()
    assert "another job has locked cpu-0" in second_job().failure.message
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    assert second_job().phase == "finished"


def test_a_port_in_use_is_the_clusters_fault(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        rendezvous = replace(LAUNCH.rendezvous, torch_port=squatter.getsockname()[1])
        with Executor(tmp_path, ["true"], rendezvous=rendezvous) as executor:
            assert executor.result().failure.fault == "cluster"


def test_a_file_that_is_no_program_is_the_jobs_fault(tmp_path):
    (tmp_path / "data").write_bytes(b"\0\1")
    (tmp_path / "data").chmod(0o755)
    with Executor(tmp_path, ["./data"]) as executor:
        failure = executor.result().failure
    assert (failure.fault, failure.exit_code) == ("job", 126)


def test_horovods_store_answers_only_under_its_secret(tmp_path):
    with Executor(tmp_path, ["true"], ranks_by_host=(1, 1)) as executor:
        executor.report()
        root = f"http://127.0.0.1:{executor.launch.rendezvous.horovod_port}"
        client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="404"):
            client.open(f"{root}/secret/p/scope/key")
        client.open(urllib.request.Request(f"{root}/secret/p/scope/key", b"\0\xff", method="PUT"))
        assert client.open(f"{root}/secret/p/scope/key").read() == b"\0\xff"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            client.open(f"{root}/guess/p/scope/key")


def test_a_flood_of_output_keeps_only_its_head_and_tail(tmp_path):
    size = 10 * sandbox_paths.SEGMENT_BYTES
    with Executor(tmp_path, shell(f"echo head; head -c {size} /dev/zero; echo tail")) as executor:
        assert executor.result().phase == "finished"
    names = {path.name for path in executor.logs.glob("*.log")}
    assert names == {sandbox_paths.segment_name(0, segment) for segment in (0, 9, 10)}


def test_a_failure_that_shows_only_at_exec_is_not_blamed_on_the_host(tmp_path):
    """A start check would pass on every other host, since it runs nothing."""
    (tmp_path / "program").write_bytes(b"\x7fELF\0 cut short")
    (tmp_path / "program").chmod(0o755)
    with Executor(tmp_path, ["./program"]) as executor:
        failure = executor.result().failure
    assert failure.message == "cannot run ./program: Exec format error"
    assert (failure.fault, failure.exit_code, failure.could_not_start) == ("job", 126, False)
