"""Start a task's ranks, and account for everything that they start in turn."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

import psutil

from gangline.executor.inbox import AllGone, Inbox, RankExited

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Make every orphaned descendant our child, even one that left its session."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class Ranks:
    """An executor runs one task at a time, so all of its descendants belong to these ranks."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}

    def start(
        self,
        rank: int,
        command: Sequence[str],
        directory: str | None,
        env: Mapping[str, str],
        output: int,
        locks: Sequence[int],
    ) -> None:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=locks,
            process_group=0,  # but our session, by which Mesos finds it if we are killed
        )
        self._running[process.pid] = (rank, process)

    def watch(self) -> None:
        """Post each rank's exit and then `AllGone`. Call it after the last `start`."""
        threading.Thread(target=self._reap, daemon=True).start()

    def signal_all(self, number: signal.Signals) -> None:
        # psutil checks a process's start time, so a reused pid is never signalled.
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid in self._running:
                    rank, process = self._running.pop(pid)
                    process.returncode = os.waitstatus_to_exitcode(status)
                    self._inbox.put(RankExited(rank, process.returncode))
        self._inbox.put(AllGone())
