import os
import signal

import psutil

from support.executor import Executor
from support.faults import frozen
from support.waiting import alive, until


def test_sigterm_stops_the_executor_whichever_thread_receives_it(tmp_path):
    """Any thread may get it when systemd shuts a host down, with SIGSTOP, SIGTERM and SIGCONT."""
    with Executor(tmp_path / "sandbox", ("sleep", "600")) as executor:
        assert executor.report().phase == "running"
        threads = {thread.id for thread in psutil.Process(executor.pid).threads()}
        os.kill(max(threads - {executor.pid}), signal.SIGTERM)  # Linux prefers the named thread.
        assert executor.wait(10) == 0


def test_ranks_that_finish_just_before_a_stop_reaches_them_count_as_finished(tmp_path):
    """Otherwise their job would run a second time."""
    go = tmp_path / "go"
    command = ("sh", "-c", f"until [ -e {go} ]; do sleep 0.01; done")
    with Executor(tmp_path / "sandbox", command, ranks_by_host=(8,)) as executor:
        assert executor.report().phase == "running"
        ranks = psutil.Process(executor.pid).children()
        with frozen(executor.pid):
            go.touch()
            until(lambda: not any(alive(rank.pid) for rank in ranks))
            executor.kill_task()
        assert executor.result().phase == "finished"
