"""Start a task's ranks, and account for everything that they start in turn."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence

import psutil

from gangline.executor.identity import Identity
from gangline.executor.inbox import AllGone, Inbox, RankExited
from gangline.messages import Launch

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Make every orphaned descendant our child, even one that left its session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


@contextlib.contextmanager
def bound_to(cpus: set[int] | None) -> Iterator[None]:
    """Bind this thread for a while, so that a child is bound from its first instruction."""
    if cpus is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Ranks:
    """An executor runs one task at a time, so all of its descendants belong to these ranks."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}

    def start(
        self,
        rank: int,
        launch: Launch,
        env: Mapping[str, str],
        output: int,
        locks: Sequence[int],
        identity: Identity | None,
    ) -> None:
        process = subprocess.Popen(
            launch.command,
            cwd=launch.directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=locks,
            # Left for Mesos to kill, a rank could finish unseen, and its job would run twice.
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            user=identity.uid if identity else None,
            group=identity.gid if identity else None,
            extra_groups=identity.groups if identity else None,
            process_group=0,  # but our session, by which Mesos finds it if we are killed
        )
        self._running[process.pid] = (rank, process)

    def watch(self) -> None:
        """Post each rank's exit and then `AllGone`. Call it after the last `start`."""
        threading.Thread(target=self._reap, daemon=True).start()

    def signal_all(self, number: signal.Signals) -> None:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return  # the usual case, which spares a walk over every process of the host
        except AttributeError:
            pass  # macOS has no waitid.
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
