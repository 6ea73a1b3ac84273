"""Carry a command's input, output and signals over an SSH session."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from gangline.executor.ssh.children import Command
from gangline.protocol.ssh_orders import Reply
from gangline.ssh.calling import BLOCK_BYTES, LOST, Terminal
from gangline.ssh.framing import framed
from gangline.ssh.library import asyncssh

Session = asyncssh.SSHServerProcess[bytes]


def terminal_of(session: Session) -> Terminal | None:
    if session.term_type is None:
        return None
    return Terminal(session.term_type, os.terminal_size(session.term_size[:2]))


def confirm_start(session: Session) -> None:
    with suppress(*LOST):  # The session's close is noticed where the command is waited for.
        session.stdout.write(framed(Reply()))


@contextmanager
def feeding(session: Session, command: Command, on_close: Callable[[], object]) -> Iterator[None]:
    """Pass the session's input on meanwhile, and call `on_close` if its caller leaves."""

    async def watch() -> None:
        await session.wait_closed()
        on_close()

    tasks = [asyncio.create_task(_feed(session, command)), asyncio.create_task(watch())]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()


async def send(writer: asyncssh.SSHWriter[bytes], data: bytes) -> None:
    """Once the caller has left, the output is dropped."""
    with suppress(*LOST):
        writer.write(data)
        await writer.drain()


async def send_output(
    session: Session, command: Command, until: asyncio.Future[Any] | None
) -> None:
    """asyncssh's own `redirect` can lose the end of a long output."""
    writers = (session.stdout, session.stderr)
    pairs = zip(command.outputs, writers, strict=False)
    await asyncio.gather(*(pipe.copy_to(partial(send, writer), until) for pipe, writer in pairs))


async def _feed(session: Session, command: Command) -> None:
    while True:
        try:
            data = await session.stdin.read(BLOCK_BYTES)
        except asyncssh.TerminalSizeChanged as change:
            command.resize(change.width, change.height)
        except asyncssh.SignalReceived as received:
            _pass_signal(command, received.signal)
        except asyncssh.BreakReceived:
            pass
        except LOST:
            return None  # The input was cut short, so the command must not see it end.
        else:
            if not data:  # A caller that leaves has cut it short too.
                return None if session.channel.is_closing() else await command.end_input()
            await command.input.write(data)


def _pass_signal(command: Command, name: str) -> None:
    if name == "TERM":
        command.stop()
    elif number := signal.Signals.__members__.get(f"SIG{name}"):
        command.signal_group(number)
