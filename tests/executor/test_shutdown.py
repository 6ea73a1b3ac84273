import os
import signal

import psutil

from support.executor import Executor


def test_sigterm_stops_the_executor_whichever_thread_receives_it(tmp_path):
    """Any thread may get it when systemd shuts a host down, with SIGSTOP, SIGTERM and SIGCONT."""
    with Executor(tmp_path / "sandbox", ("sleep", "600")) as executor:
        assert executor.report().phase == "running"
        threads = {thread.id for thread in psutil.Process(executor.pid).threads()}
        os.kill(max(threads - {executor.pid}), signal.SIGTERM)  # Linux prefers the named thread.
        assert executor.wait(10) == 0
