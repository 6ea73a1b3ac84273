"""Connect this process's standard streams, and its terminal, to a command in a job."""

import asyncio
import concurrent.futures
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gangline.protocol.ssh_orders import Order
from gangline.ssh import calling

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_USUAL_SIZE = os.terminal_size((80, 24))


class OutputClosedError(BrokenPipeError):
    """Nobody reads our own output any more. A broken connection is not this."""


class Console:
    """Make it inside the event loop. It can serve one session after another."""

    def __init__(self, terminal: bool) -> None:
        self._terminal = terminal
        self._input: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._reader = threading.Thread(
            target=self._read_input, args=(asyncio.get_running_loop(),), daemon=True
        )
        self._raw = False
        self.began = False
        """Whether any session has started."""

    async def run(self, ssh: calling.SshConnection, order: Order) -> int:
        """Returns the command's exit code. Raises CannotStartError, or one of `calling.LOST`."""
        kind = os.environ.get("TERM") or "dumb"
        terminal = calling.Terminal(kind, _size()) if self._terminal else None
        session = await calling.start(ssh, order, terminal)
        with self._raw_mode(session):
            if not self.began:
                self.began = True
                self._reader.start()
            feeding = asyncio.create_task(self._feed(session))
            try:
                return await calling.finish(
                    session,
                    lambda data: asyncio.to_thread(_write_all, _STDOUT, data),
                    lambda data: asyncio.to_thread(_write_all, _STDERR, data),
                )
            finally:
                feeding.cancel()

    def write_lines(self, text: bytes) -> None:
        """For text from elsewhere. Without a terminal, standard output is the command's alone."""
        text = text.replace(b"\n", b"\r\n") if self._raw else text
        _write_all(_STDOUT if self._terminal else _STDERR, text)

    @contextmanager
    def _raw_mode(self, session: calling.Session) -> Iterator[None]:
        """Every key then goes to the command, even Ctrl-C."""
        if not (self._terminal and os.isatty(_STDIN)):
            yield
            return
        loop, before = asyncio.get_running_loop(), termios.tcgetattr(_STDIN)
        loop.add_signal_handler(signal.SIGWINCH, lambda: session.change_terminal_size(*_size()))
        tty.setraw(_STDIN, termios.TCSADRAIN)
        self._raw = True
        try:
            yield
        finally:
            self._raw = False
            loop.remove_signal_handler(signal.SIGWINCH)
            with suppress(termios.error):  # The terminal has been closed.
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)

    async def _feed(self, session: calling.Session) -> None:
        with suppress(*calling.LOST):  # The command has ended, or `finish` raises this too.
            while data := await self._input.get():
                session.stdin.write(data)
                await session.stdin.drain()
            session.stdin.write_eof()

    def _read_input(self, loop: asyncio.AbstractEventLoop) -> None:
        """On a thread, since the input may be a file, or shared and so must stay blocking."""
        with suppress(RuntimeError, concurrent.futures.CancelledError):  # The loop has ended.
            while True:
                data = _read_some()
                asyncio.run_coroutine_threadsafe(self._input.put(data), loop).result()
                if not data:
                    return


def _size() -> os.terminal_size:
    for descriptor in (_STDIN, _STDOUT):
        with suppress(OSError):  # It is no terminal.
            if (size := os.get_terminal_size(descriptor)).columns:
                return size
    return _USUAL_SIZE


def _read_some() -> bytes:
    """Empty at the end, and if the input is closed or its terminal has gone."""
    with suppress(OSError):
        select.select([_STDIN], [], [])  # Another program may have left it non-blocking.
        return os.read(_STDIN, calling.BLOCK_BYTES)
    return b""


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        try:
            data = data[os.write(descriptor, data) :]
        except BrokenPipeError as error:
            raise OutputClosedError(*error.args) from None
