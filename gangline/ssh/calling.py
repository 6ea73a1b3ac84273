"""Connect to a task's SSH server, and give it an order."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from gangline.protocol.ssh_orders import SUBSYSTEM, Order, Reply, SshKeys
from gangline.ssh.framing import framed, read_framed
from gangline.ssh.library import SETTINGS, asyncssh

SshConnection = asyncssh.SSHClientConnection
Session = asyncssh.SSHClientProcess[bytes]
LOST = (OSError, EOFError, asyncssh.Error)
"""What a connection or a session raises when the other end cannot be reached, or has gone."""
BLOCK_BYTES = 1 << 18
_CONNECT_S = 60


class Terminal(NamedTuple):
    kind: str
    size: os.terminal_size


class CannotStartError(Exception):
    def __init__(self, problem: str, exit_code: int) -> None:
        super().__init__(problem)
        self.exit_code = exit_code


async def connect(where: tuple[str, int] | socket.socket, keys: SshKeys) -> SshConnection:
    place: dict[str, Any] = {"host": "task", "sock": where}
    if isinstance(where, tuple):
        place = {"host": where[0], "port": where[1]}
    return await asyncssh.connect(
        **place,
        username="job",
        client_keys=[asyncssh.import_private_key(keys.private_key)],
        known_hosts=([asyncssh.import_public_key(keys.host_key)], [], []),
        agent_path=None,
        connect_timeout=_CONNECT_S,
        **SETTINGS,
    )


async def start(
    connection: SshConnection, order: Order, terminal: Terminal | None = None
) -> Session:
    """Raises CannotStartError, or one of `LOST`."""
    kind, size = terminal or (None, ())
    session: Session = await connection.create_process(
        subsystem=SUBSYSTEM, term_type=kind, term_size=tuple(size)
    )
    session.stdin.write(framed(order))
    if problem := (await read_framed(session.stdout, Reply)).problem:
        raise CannotStartError(problem, await exit_code(session))
    return session


async def _copy_output(
    source: asyncssh.SSHReader[bytes], write: Callable[[bytes], Awaitable[object]]
) -> None:
    while data := await source.read(BLOCK_BYTES):
        await write(data)


async def finish(
    session: Session,
    write_output: Callable[[bytes], Awaitable[object]],
    write_errors: Callable[[bytes], Awaitable[object]],
) -> int:
    """Pass on all that the command prints, and return its exit code."""
    copies = [
        asyncio.create_task(_copy_output(session.stdout, write_output)),
        asyncio.create_task(_copy_output(session.stderr, write_errors)),
    ]
    try:
        await asyncio.gather(*copies)
    finally:
        for each in copies:
            each.cancel()
    return await exit_code(session)


async def exit_code(session: Session) -> int:
    await session.wait_closed()
    if session.exit_status is None:
        raise EOFError("the connection was closed")
    return session.exit_status


def cause(error: BaseException) -> str:
    """Words for one of `LOST`."""
    if isinstance(error, TimeoutError):
        return "it did not answer"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return "the connection was closed" if isinstance(error, EOFError) else str(error)
