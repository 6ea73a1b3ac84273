"""What `status` says of each rank, from a job's record to the printed text."""

import time

import pytest

from gangline.cli.render.job_status import print_status
from gangline.framework.core.events import Connected
from gangline.framework.services.job_views import present
from gangline.protocol.api_types import JobStacks, StackGroup
from gangline.protocol.executor_messages import Failure, Frame, RankStatus
from support.core_harness import HOST_FAILED, CoreHarness


@pytest.fixture
def status(capsys, monkeypatch):
    def printed(harness, job, later_s=0, owner=True):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: harness.now + later_s)
            view = present(job, harness.core, sees_private=owner)
        print_status(view, ())
        return capsys.readouterr().out

    return printed


def report(harness, task, *statuses):
    harness.update(task, "running", notes=(), rank_statuses=statuses)


def running(rank, silent_s=0):
    return RankStatus(rank=rank, silent_s=silent_s)


def test_a_rank_that_has_exited_is_not_counted_as_running(status):
    harness = CoreHarness({"a": 3})
    job = harness.run(3)
    assert "running 3 ranks on a\n" in status(harness, job)
    exited = RankStatus(rank=0, exit_code=0)
    report(harness, job.attempt.tasks[0], exited, running(1, 40), running(2))
    text = status(harness, job, later_s=30)
    assert "running 2 of 3 ranks on a; 1 has exited\n" in text
    assert (
        "  rank 0: exited with code 0\n"
        "  rank 1: running, silent for 1m10s\n"
        "  rank 2: running, silent for 30s\n"
    ) in text


def test_the_ranks_of_an_older_executor_count_as_exited_when_its_task_ends(status):
    harness = CoreHarness({"a": 2, "b": 2})
    harness.wait(60)
    job = harness.run(4)
    harness.update(job.attempt.tasks[0], "finished")
    text = status(harness, job, later_s=3600)
    assert "running 2 of 4 ranks on 2 hosts; 2 have exited\n" in text
    assert "warning" not in text


def test_a_lost_tasks_ranks_are_not_shown_as_running(status):
    harness = CoreHarness({"a": 1})
    job = harness.run(1)
    report(harness, job.attempt.tasks[0], running(0))
    harness.end(job, "failed", HOST_FAILED)
    assert "rank 0: running" not in status(harness, job)


def test_a_large_gang_takes_few_lines_and_its_odd_rank_stands_out(status):
    harness = CoreHarness({f"gpu-{n}": 8 for n in range(64)})
    job = harness.run(512)
    for number, task in enumerate(job.attempt.tasks):
        ranks = range(8 * number, 8 * number + 8)
        report(harness, task, *(running(r, 900 if r == 77 else r % 50) for r in ranks))
    assert [line for line in status(harness, job).splitlines() if "silent" in line] == [
        "  rank 77: running, silent for 15m",
        "  ranks 0-76, 78-511: running, silent for 0s to 49s",
    ]


@pytest.mark.parametrize(
    ("fields", "silent_s", "warned"),
    [({}, 590, True), ({}, 500, False), ({"stall_timeout": "1h"}, 590, False)],
)
def test_with_no_stall_timeout_a_long_silence_is_a_warning(status, fields, silent_s, warned):
    harness = CoreHarness({"a": 2})
    harness.wait(60)
    job = harness.run(2, **fields)
    report(harness, job.attempt.tasks[0], running(0, 3000), running(1, silent_s))
    warning = f"warning: no rank has printed for 10m10s; `gangline stacks {job.id}` shows"
    text = status(harness, job, later_s=20)
    assert (warning in text, "warning" in text) == (warned, warned)


def test_an_executor_that_does_not_answer_is_not_taken_for_silent_ranks(status):
    harness = CoreHarness({"a": 1})
    harness.wait(60)
    job = harness.run(1)
    report(harness, job.attempt.tasks[0], running(0))
    assert "warning" not in status(harness, job, later_s=59)
    text = status(harness, job, later_s=700)
    assert "warning: the executor on a has not answered for 11m40s" in text
    assert "no rank has printed" not in text
    harness.disconnect()
    assert "warning" not in status(harness, job, later_s=700)
    harness.send(Connected())
    assert "warning" not in status(harness, job, later_s=700)


def test_a_start_failure_that_was_the_hosts_fault_is_not_shown_as_the_jobs(status):
    harness = CoreHarness({"a": 1, "b": 1})
    job = harness.submit(1)
    harness.offer()
    harness.end(job, "failed", Failure(fault="job", message="no /data", could_not_start=True))
    assert "cause (cluster): " in status(harness, job)


def test_kept_stacks_are_text_and_are_hidden_from_other_users(status):
    harness = CoreHarness({"a": 3})
    job = harness.run(3)
    frame = Frame(function="wipe\x1b[2J", file="a\nb.py", line=4)
    job.attempt.stacks = JobStacks(
        summary="rank 2 is in wipe\x1b[2J",
        groups=(
            StackGroup(ranks=(2,), frames=(frame,), problem="stopped on a signal"),
            StackGroup(ranks=(0, 1), problem="exited with code 0"),
        ),
    )
    assert (
        "  stacks when it stalled:\n"
        "    rank 2 is in wipe\\x1b[2J\n\n"
        "    rank 2: stopped on a signal\n"
        "      wipe\\x1b[2J (a\\nb.py:4)\n\n"
        "    ranks 0, 1: exited with code 0\n"
    ) in status(harness, job)
    assert "wipe" not in status(harness, job, owner=False)
