"""What the executor's reports say of each rank."""

import pytest

from support.executor import Executor
from support.installation import shell


def exit_codes(report):
    return [(status.rank, status.exit_code) for status in report.ranks]


def test_a_rank_that_exits_early_shows_at_once_and_the_others_run_on(tmp_path):
    command = shell("[ $RANK = 0 ] || exec sleep 999")
    with Executor(tmp_path / "sandbox", command, ranks_by_host=(3,)) as executor:
        assert [status.rank for status in executor.report().ranks] == [0, 1, 2]
        report = executor.report()
        assert exit_codes(report) == [(0, 0), (1, None), (2, None)]
        assert (report.phase, report.failure) == ("running", None)
        executor.kill_task()
        assert exit_codes(executor.result()) == [(0, 0), (1, 143), (2, 143)]


def test_the_report_of_a_failure_has_the_exit_code(tmp_path):
    with Executor(tmp_path / "sandbox", shell("exit 7")) as executor:
        assert exit_codes(executor.report_where(lambda report: report.failure)) == [(0, 7)]


@pytest.mark.production
def test_heartbeats_tell_of_silence_with_no_gpu_and_through_the_grace_period(tmp_path):
    command = shell("trap '' TERM; while :; do [ $RANK = 0 ] && printf .; sleep 0.1; done")
    with Executor(tmp_path / "sandbox", command, ranks_by_host=(2,)) as executor:
        chatty, quiet = executor.report_where(lambda report: report.ranks[1].silent_s > 2).ranks
        assert chatty.silent_s < quiet.silent_s - 1
        executor.kill_task()
        later = executor.report_where(lambda report: report.ranks[1].silent_s > quiet.silent_s + 2)
        assert (later.phase, exit_codes(later)) == ("running", [(0, None), (1, None)])
        executor.kill_task(grace_s=0)
        assert exit_codes(executor.result()) == [(0, 137), (1, 137)]
