"""Start a process of the job: as its user, in its container, with its locks and limits."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from gangline.executor.identity import Identity
from gangline.executor.images.container import Container
from gangline.executor.prctl import allow_tracing_by, die_with_parent
from gangline.protocol.executor_messages import Launch
from gangline.resource_limits import limits_for_ranks

# Ranks would inherit the signals that the agent ignores, so `_prepare_child` resets these.
_IGNORED_SIGNALS = [each for each in signal.Signals if signal.getsignal(each) == signal.SIG_IGN]


class Spawner:
    """Use it on the main thread, since a child dies with the thread that started it."""

    def __init__(
        self,
        launch: Launch,
        locks: Sequence[int],
        identity: Identity | None,
        container: Container | None,
        executor_pid: int,
    ) -> None:
        """Every process inherits the descriptors in `locks`."""
        self._launch, self._locks, self._identity = launch, locks, identity
        self._container, self._executor_pid = container, executor_pid
        self._limits = limits_for_ranks(launch.soft_limits)

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        directory: str | None,
        streams: tuple[int, int, int],
        terminal: bool = False,
        umask: int | None = None,
    ) -> subprocess.Popen[bytes]:
        """`streams` are its input, output and errors. `umask` wins if given. Raises OSError."""
        identity, umask = self._identity, self._launch.umask if umask is None else umask
        if identity:  # Only a pipe's owner can reopen it, as opening /dev/stderr does.
            for pipe in streams[1:]:
                os.fchown(pipe, identity.uid, identity.gid)
        try:
            return subprocess.Popen(
                command,
                cwd=None if self._container else directory,
                env=env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=self._locks,
                preexec_fn=partial(self._prepare_child, directory, terminal),
                umask=-1 if umask is None else umask,
                user=identity.uid if identity else None,
                group=identity.gid if identity else None,
                extra_groups=identity.groups if identity else None,
                # A new process group, but the executor's session: if the executor is killed, Mesos
                # finds the ranks by their session. A terminal needs a session of its own.
                process_group=None if terminal else 0,
                start_new_session=terminal,
            )
        except subprocess.SubprocessError as error:
            # Python drops the cause of an error in `_prepare_child`. This is the likely one.
            raise OSError(errno.EIO, "its directory or its container cannot be entered") from error

    def _prepare_child(self, directory: str | None, terminal: bool) -> None:
        """Runs between fork and exec."""
        if self._container:
            self._container.enter(directory or "/")
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        # Kill the rank as soon as the executor dies. If we left that to Mesos, the rank could
        # finish first with nobody to report it, and its job would run twice.
        die_with_parent()
        allow_tracing_by(self._executor_pid)  # so that the executor's py-spy can read the rank
        for number in _IGNORED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for limit, values in self._limits.items():
            resource.setrlimit(limit, values)


@contextmanager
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
