"""Rank 0 of an interactive job, which starts when its client attaches."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from functools import partial

from gangline.executor.inbox import InteractiveRankChanged
from gangline.executor.ssh import carrying
from gangline.executor.ssh.carrying import Session
from gangline.executor.ssh.children import Children, Command
from gangline.executor.ssh.pipes import Pipe, first_of
from gangline.executor.ssh.setup import Setup
from gangline.protocol import codec
from gangline.protocol.executor_messages import Failure
from gangline.ssh.calling import CannotStartError
from gangline.ssh.library import asyncssh
from gangline.units import format_seconds

_HUNG_UP = 128 + signal.SIGHUP


class InteractiveRank:
    """A terminal outlives its connection for a while, so that the client can attach again.

    All that the rank prints also goes to the job's log, whether or not a client is there.
    """

    def __init__(self, setup: Setup, children: Children) -> None:
        assert setup.log is not None
        self._workplace, self._children, self._log = setup.workplace, children, Pipe(setup.log)
        self._command: Command | None = None
        self._client: Session | None = None
        self._connection: asyncssh.connection.SSHConnection
        self._await_client()

    @property
    def pid(self) -> int | None:
        return self._command.process.pid if self._command else None

    async def attach(self, session: Session) -> int:
        if self._command is None:
            self._command = self._start(session)
            self._running = asyncio.create_task(self._run(self._command))
        elif self._command.has_terminal and (terminal := carrying.terminal_of(session)):
            self._command.resize(*terminal.size)
        else:
            problem = "rank 0 has had its client; only a job with a terminal can be attached again"
            raise CannotStartError(problem, 2)
        self._timer.cancel()
        if self._client:  # Its connection is probably dead, and we have yet to notice.
            self._connection.abort()
        self._client, self._connection = session, session.channel.get_connection()
        carrying.confirm_start(session)
        left = asyncio.get_running_loop().create_future()
        with carrying.feeding(session, self._command, on_close=left.cancel):
            await first_of(left, self._running)
        if self._client is session and not self._command.exited.done():
            self._detach(self._command)
        return _HUNG_UP  # If the rank has ended, `_run` has already sent its code.

    def _start(self, session: Session) -> Command:
        launch, env = self._workplace.launch, self._workplace.environments[0]
        try:
            command = self._children.start(
                launch.command, env, launch.directory, carrying.terminal_of(session)
            )
        except CannotStartError as error:
            _tell_executor(failure=_failure(str(error), error.exit_code))
            raise
        _tell_executor(pid=command.process.pid)
        return command

    async def _run(self, command: Command) -> None:
        copies = (
            pipe.copy_to(partial(self._show, is_errors=index > 0), until=command.exited)
            for index, pipe in enumerate(command.outputs)
        )
        await asyncio.gather(command.exited, *copies)
        # The task ends when the executor hears of this, so the client must have everything first.
        # It closes the session before it has read all, and the connection only after.
        if client := self._client:
            client.exit(command.exit_code)
            await self._connection.wait_closed()
        _tell_executor(code=command.exited.result())

    async def _show(self, data: bytes, is_errors: bool) -> None:
        await self._log.write(data)
        if client := self._client:
            await carrying.send(client.stderr if is_errors else client.stdout, data)

    def _detach(self, command: Command) -> None:
        self._client = None
        if command.has_terminal:
            self._await_client()
        else:
            _tell_executor(failure=_failure("its client left, so its input is cut short", _HUNG_UP))

    def _await_client(self) -> None:
        timeout_s = self._workplace.launch.detach_timeout_s
        failure = _failure(f"its client has been gone for {format_seconds(timeout_s)}", _HUNG_UP)
        give_up = partial(_tell_executor, failure=failure)
        self._timer = asyncio.get_running_loop().call_later(timeout_s, give_up)


def _failure(message: str, exit_code: int) -> Failure:
    return Failure(fault="job", message=message, exit_code=exit_code)


def _tell_executor(
    pid: int | None = None, code: int | None = None, failure: Failure | None = None
) -> None:
    with suppress(OSError):  # It has died, and we are about to be told.
        os.write(
            sys.stdout.fileno(), codec.encode(InteractiveRankChanged(pid, code, failure)) + b"\n"
        )
