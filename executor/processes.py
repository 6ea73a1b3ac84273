"""Start a task's ranks, and keep track of every process that they start."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import psutil

from gangline.executor.inbox import AllGone, Inbox, RankExited
from gangline.executor.process_tree import ProcessTree, send_signal, variables_of
from gangline.executor.spawner import Spawner
from gangline.executor.steps.folder import is_step_client
from gangline.executor.stopping import OrderlyStop
from gangline.protocol.executor_messages import Launch
from gangline.spec import reserved_env


class Ranks:
    """The processes of one task.

    An executor runs one task at a time, so all of its descendants belong to that task.
    """

    def __init__(self, inbox: Inbox, launch: Launch, spawner: Spawner) -> None:
        self._inbox, self._launch, self._spawner = inbox, launch, spawner
        self._running: dict[int, tuple[subprocess.Popen[bytes], Callable[[int], None]]] = {}
        self.pids: dict[int, int] = {}
        """By rank. An interactive rank 0 is a child of the SSH server, and not ours."""
        self._guard = threading.Lock()  # A child may exit before it is in `_running`.
        self._all_gone = False
        self._stop: OrderlyStop | None = None

    def start(self, rank: int, env: Mapping[str, str], output: int) -> None:
        launch, streams = self._launch, (subprocess.DEVNULL, output, output)
        start = partial(self._spawner.start, launch.command, env, launch.directory, streams)
        self.pids[rank] = self.add(start, lambda code: self._inbox.put(RankExited(rank, code))).pid

    def add(
        self, start: Callable[[], subprocess.Popen[bytes]], exited: Callable[[int], None]
    ) -> subprocess.Popen[bytes]:
        """Start a child whose exit code matters. Raises OSError."""
        with self._guard:
            if self._all_gone:
                raise ChildProcessError("the ranks have ended")
            process = start()
            self._running[process.pid] = (process, exited)
        return process

    def watch(self) -> None:
        """Post each rank's exit and then `AllGone`. Call it after the last `start`."""
        threading.Thread(target=self._reap, daemon=True).start()

    def living(self, tree: ProcessTree) -> list[tuple[int, psutil.Process]]:
        """Each rank with its process. Those of steps are included, by their rank in the step."""
        ranks, session = {pid: rank for rank, pid in self.pids.items()}, os.getsid(0)
        of_ssh_server = [
            child for root in tree.roots if root.pid not in ranks for child in tree.children(root)
        ]
        found = [(ranks[p.pid], p) for p in (*tree.roots, *of_ssh_server) if p.pid in ranks]
        for process in of_ssh_server if self._launch.script else ():
            with suppress(KeyError, ValueError, OSError):  # It is no rank of a step, or has exited.
                # What a rank has left behind has its variables too, but leads no group of ours.
                leads = (os.getpgid(process.pid), os.getsid(process.pid)) == (process.pid, session)
                if leads and reserved_env.STEP in (env := variables_of(process)):
                    found.append((int(env["GANGLINE_RANK"]), process))
        return found

    def warn(self, number: signal.Signals) -> bool:
        """Signal the ranks' scripts. Returns whether any has a handler, and so was signalled."""
        tree = ProcessTree()
        handlers = (each for _, rank in self.living(tree) for each in tree.to_warn(rank, number))
        scripts = [each for each in handlers if not is_step_client(each)]  # It would stop its step.
        send_signal(scripts, number)
        return bool(scripts)

    def terminate_next(self) -> None:
        """Send SIGTERM to the next processes in the stop order. Repeat until `AllGone` arrives."""
        if _has_children():
            self._stop = self._stop or OrderlyStop(self._running_rank_pids())
            self._stop.advance()

    @property
    def interrupted(self) -> bool:
        """Whether a rank was told to stop, so that exit code 0 may only mean that it has saved."""
        return self._stop is not None and self._stop.reached_a_rank

    def kill_all(self) -> None:
        if _has_children():
            send_signal(psutil.Process().children(recursive=True), signal.SIGKILL)

    def _running_rank_pids(self) -> set[int]:
        with self._guard:
            return self._running.keys() & self.pids.values()

    def _reap(self) -> None:
        while not self._all_gone:
            try:
                pid, status = os.wait()
            except ChildProcessError:
                with self._guard:
                    self._all_gone = not self._running
                continue
            with self._guard:
                process, exited = self._running.pop(pid, (None, None))
            if process and exited:
                process.returncode = os.waitstatus_to_exitcode(status)
                exited(process.returncode)
        self._inbox.put(AllGone())


def _has_children() -> bool:
    """A cheap check that usually saves a scan of every process on the host."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:
        pass  # macOS has no waitid.
    return True
