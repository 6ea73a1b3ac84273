"""The SSH server's processes. It adopts their orphans, so it loses sight of none."""

import asyncio
import os
import signal
import subprocess
import termios
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

import psutil

from gangline.executor.process_tree import living_descendants, send_signal
from gangline.executor.spawner import Spawner
from gangline.executor.ssh.pipes import Pipe
from gangline.executor.ssh.setup import Setup
from gangline.executor.stopping import OrderlyStop
from gangline.ssh.calling import CannotStartError, Terminal

_POLL_S = 0.02
_LARGEST_SIZE = 2**16 - 1
_END_OF_FILE = b"\x04"  # Ctrl-D


class Command:
    """A child, with pipes or with a terminal."""

    def __init__(
        self, process: subprocess.Popen[bytes], ends: Sequence[int], grace_s: float
    ) -> None:
        """`ends` are its input and its outputs, of which a terminal has one."""
        self.process, self._grace_s = process, grace_s
        self.input, *self.outputs = map(Pipe, ends)
        self.has_terminal = len(self.outputs) == 1
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """Its exit code, or minus the signal that killed it."""
        self._stopping: asyncio.Task[None] | None = None

    @property
    def exit_code(self) -> int:
        """As a shell gives it."""
        code = self.exited.result()
        return code if code >= 0 else 128 - code

    @property
    def was_stopped(self) -> bool:
        return self._stopping is not None

    async def end_input(self) -> None:
        await self.input.write(_END_OF_FILE) if self.has_terminal else self.input.close()

    def resize(self, columns: int, lines: int) -> None:
        if self.has_terminal and not self.input.closed:
            _set_size(self.input.descriptor, columns, lines)

    def signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # None is left that we can signal.
            os.killpg(self.process.pid, number)

    def stop(self) -> None:
        """Stop it as a rank is stopped. A second call sends no second signal."""
        if not (self._stopping or self.exited.done()):
            self._stopping = asyncio.create_task(self._stop())

    def close(self) -> None:
        """A terminal is thereby hung up."""
        for pipe in (self.input, *self.outputs):
            pipe.close()

    async def _stop(self) -> None:
        stop = OrderlyStop({self.process.pid}, then_the_rest=False)
        kill_at = time.monotonic() + self._grace_s
        while not self.exited.done():
            stop.advance() if time.monotonic() < kill_at else self.signal_group(signal.SIGKILL)
            await asyncio.wait([self.exited], timeout=_POLL_S)


class Children:
    """This is the only waiter in the process, so asyncio's subprocesses must not be used."""

    def __init__(self, setup: Setup) -> None:
        place = setup.workplace
        self._grace_s = place.launch.grace_s
        self._spawner = Spawner(
            place.launch, place.locks, None, place.container, setup.executor_pid
        )
        self._running: dict[int, Command] = {}
        self._stopping = False

    def start(
        self,
        words: Sequence[str],
        env: Mapping[str, str],
        directory: str | None,
        terminal: Terminal | None = None,
        umask: int | None = None,
    ) -> Command:
        """Raises CannotStartError."""
        if self._stopping:
            raise CannotStartError("the job is stopping", 128 + signal.SIGTERM)
        with ExitStack() as theirs, ExitStack() as unless_started:
            try:
                streams, ends = _open_streams(terminal, theirs, unless_started)
                env = {**env, "TERM": terminal.kind} if terminal else env
                process = self._spawner.start(words, env, directory, streams, bool(terminal), umask)
            except OSError as error:
                code = 127 if isinstance(error, FileNotFoundError) else 126
                raise CannotStartError(f"cannot run {words[0]}: {error.strerror}", code) from None
            unless_started.pop_all()
        command = self._running[process.pid] = Command(process, ends, self._grace_s)
        return command

    def reap(self) -> None:
        with suppress(ChildProcessError):  # There is none.
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if command := self._running.pop(found[0], None):
                    command.process.returncode = os.waitstatus_to_exitcode(found[1])
                    command.exited.set_result(command.process.returncode)

    async def stop_matching(self, matches: Callable[[psutil.Process], bool]) -> None:
        """Send SIGTERM to these descendants, and SIGKILL after the grace period."""
        kill_at = time.monotonic() + self._grace_s
        signalled: set[psutil.Process] = set()
        while left := {each for each in living_descendants() if matches(each)}:
            if time.monotonic() < kill_at:
                send_signal(left - signalled, signal.SIGTERM)
            else:
                send_signal(left, signal.SIGKILL)
            signalled |= left
            await asyncio.sleep(2 * _POLL_S)

    async def stop_all(self) -> None:
        """The executor kills whatever outlasts the grace period."""
        self._stopping = True
        for command in self._running.values():
            command.stop()
        if self._running:
            await asyncio.wait([command.exited for command in self._running.values()])
        orphans = OrderlyStop(())
        while living_descendants():
            orphans.advance()
            await asyncio.sleep(_POLL_S)

    def kill_all_and_exit(self) -> None:
        while left := living_descendants():
            send_signal(left, signal.SIGKILL)
            time.sleep(_POLL_S)
        os._exit(1)


def _set_size(terminal: int, columns: int, lines: int) -> None:
    termios.tcsetwinsize(terminal, (min(lines, _LARGEST_SIZE), min(columns, _LARGEST_SIZE)))


def _open_streams(
    terminal: Terminal | None, theirs: ExitStack, ours: ExitStack
) -> tuple[tuple[int, int, int], list[int]]:
    """The child's three streams, and our ends of them."""

    def opened(own_end: int, childs_end: int) -> int:
        ours.callback(os.close, own_end)
        theirs.callback(os.close, childs_end)
        ends.append(own_end)
        return childs_end

    ends: list[int] = []
    if not terminal:
        return (opened(*os.pipe()[::-1]), opened(*os.pipe()), opened(*os.pipe())), ends
    near, far = os.openpty()
    opened(near, far)
    _set_size(near, *terminal.size)
    ends.append(os.dup(near))
    ours.callback(os.close, ends[-1])
    return (far, far, far), ends
