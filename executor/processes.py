"""Start a task's ranks, and keep track of every process that they start."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

import psutil

from gangline.executor.identity import Identity
from gangline.executor.images.container import Container
from gangline.executor.inbox import AllGone, Inbox, RankExited
from gangline.executor.prctl import die_with_parent, let_parent_trace
from gangline.executor.process_tree import ProcessTree, send_signal
from gangline.executor.stopping import OrderlyStop
from gangline.protocol.executor_messages import Exec, Launch
from gangline.resource_limits import limits_for_ranks

# Ranks would inherit the signals that the agent ignores, so `_prepare_child` resets these.
_IGNORED_SIGNALS = [each for each in signal.Signals if signal.getsignal(each) == signal.SIG_IGN]


@contextlib.contextmanager
def bound_to(cpus: set[int] | None) -> Iterator[None]:
    """Temporarily bind this thread to `cpus`, so that a child inherits them from its start."""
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
    """The processes of one task.

    An executor runs one task at a time, so all of its descendants belong to that task.
    """

    def __init__(
        self,
        inbox: Inbox,
        launch: Launch,
        locks: Sequence[int],
        identity: Identity | None,
        container: Container | None,
    ) -> None:
        """Every process inherits the descriptors in `locks`."""
        self._container = container
        self._inbox, self._launch, self._locks, self._identity = inbox, launch, locks, identity
        self._running: dict[int, tuple[subprocess.Popen[bytes], Callable[[int], None]]] = {}
        self.pids: dict[int, int] = {}
        self._guard = threading.Lock()  # A child may exit before it is in `_running`.
        self._all_gone = False
        self._limits = limits_for_ranks(launch.soft_limits)
        self._stop: OrderlyStop | None = None

    def start(self, rank: int, env: Mapping[str, str], output: int) -> None:
        def exited(code: int) -> None:
            self._inbox.put(RankExited(rank, code))

        self.pids[rank] = self._spawn(self._launch.command, env, output, output, exited)

    def start_beside(
        self, message: Exec, env: dict[str, str], out: int, err: int, exited: Callable[[int], None]
    ) -> int:
        if (pid := self.pids[message.rank]) not in self._running:
            raise ValueError(f"rank {message.rank} has exited")
        env = env | {"GANGLINE_RANK_PID": str(pid)}
        return self._spawn(message.command, env, out, err, exited)

    def watch(self) -> None:
        """Post each rank's exit and then `AllGone`. Call it after the last `start`."""
        threading.Thread(target=self._reap, daemon=True).start()

    def warn(self, number: signal.Signals) -> bool:
        """Signal the ranks' scripts. Returns whether any has a handler, and so was signalled."""
        tree = ProcessTree()
        pids = self._running_rank_pids()
        ranks = (root for root in tree.roots if root.pid in pids)
        scripts = [each for rank in ranks for each in tree.to_warn(rank, number)]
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

    def _prepare_child(self) -> None:
        """Runs between fork and exec."""
        if self._container:
            self._container.enter(self._launch.directory or "/")
        # Kill the rank as soon as the executor dies. If we left that to Mesos, the rank could
        # finish first with nobody to report it, and its job would run twice.
        die_with_parent()
        let_parent_trace()  # so that the executor's py-spy can read the rank
        for number in _IGNORED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for limit, values in self._limits.items():
            resource.setrlimit(limit, values)

    def _spawn(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        out: int,
        err: int,
        exited: Callable[[int], None],
    ) -> int:
        identity = self._identity
        with self._guard, _as_os_error():
            if self._all_gone:
                raise ValueError("the ranks have ended")
            if identity:  # Only a pipe's owner can reopen it, as opening /dev/stderr does.
                for pipe in (out, err):
                    os.fchown(pipe, identity.uid, identity.gid)
            process = subprocess.Popen(
                command,
                cwd=None if self._container else self._launch.directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                pass_fds=self._locks,
                preexec_fn=self._prepare_child,
                umask=-1 if self._launch.umask is None else self._launch.umask,
                user=identity.uid if identity else None,
                group=identity.gid if identity else None,
                extra_groups=identity.groups if identity else None,
                # A new process group, but the executor's session: if the executor is killed, Mesos
                # finds the ranks by their session.
                process_group=0,
            )
            self._running[process.pid] = (process, exited)
        return process.pid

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


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """Python drops the cause of an error in `_prepare_child`. This is the likely one."""
    try:
        yield
    except subprocess.SubprocessError as error:
        raise OSError(errno.EIO, "its directory or its container cannot be entered") from error


def _has_children() -> bool:
    """A cheap check that usually saves a scan of every process on the host."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:
        pass  # macOS has no waitid.
    return True
