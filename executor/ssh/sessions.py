"""What each kind of SSH session runs, and how it ends."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import closing, suppress

import psutil

from gangline.executor.process_tree import is_alive
from gangline.executor.ssh import carrying
from gangline.executor.ssh.carrying import Session
from gangline.executor.ssh.children import Children, Command
from gangline.executor.ssh.interactive import InteractiveRank
from gangline.executor.ssh.setup import Setup
from gangline.executor.steps.ranks import StepRanks
from gangline.protocol.ssh_orders import SUBSYSTEM, Order, Reply
from gangline.ssh.calling import LOST, CannotStartError
from gangline.ssh.framing import framed, read_framed

# The user's shell may be missing from an image, and /bin/sh can look for it from inside.
_FIND_SHELL = 'for s in "$SHELL" bash sh; do command -v "$s" >/dev/null && exec "$s" "$@"; done'


class Sessions:
    def __init__(self, setup: Setup, children: Children) -> None:
        self._workplace, self._children = setup.workplace, children
        self._steps = StepRanks(setup, children)
        self._interactive = None if setup.log is None else InteractiveRank(setup, children)
        self._setup = setup
        self._open: set[asyncio.Task[object]] = set()

    async def serve(self, session: Session) -> None:
        task = asyncio.current_task()
        assert task
        self._open.add(task)
        task.add_done_callback(self._open.remove)
        with suppress(*LOST):  # The caller has left, and its command has been dealt with.
            try:
                code = await self._run(session)
            except CannotStartError as error:
                code = error.exit_code
                if session.subsystem == SUBSYSTEM:
                    session.stdout.write(framed(Reply(problem=str(error))))
                else:
                    session.stderr.write(f"gangline: {error}\n".encode(errors="replace"))
            session.exit(code)
            await session.wait_closed()

    async def finish(self) -> None:
        """Wait until the callers have all the output. No command can start any more."""
        if self._open:
            await asyncio.wait(self._open)

    async def _run(self, session: Session) -> int:
        if session.subsystem is None:
            words = ["/bin/sh", "-c", _FIND_SHELL, "sh"]
            words += [] if session.command is None else ["-c", session.command]
            return await _as_sshd_would(session, self._start_beside_rank(session, words))
        if session.subsystem != SUBSYSTEM:
            raise CannotStartError(f"there is no subsystem {session.subsystem}", 127)
        order = await read_framed(session.stdin, Order)
        if order.step_rank:
            return await self._steps.run_rank(session, order)
        if order.origin:
            command = self._steps.start_remote_shell(order)
            carrying.confirm_start(session)
            return await _as_sshd_would(session, command)
        if order.command:
            return await self._execute(session, order.command)
        if self._interactive is None:
            raise CannotStartError("the job is not interactive", 2)
        return await self._interactive.attach(session)

    async def _execute(self, session: Session, words: Sequence[str]) -> int:
        """Without a terminal, the command takes whatever it has put in the background with it."""
        command = self._start_beside_rank(session, words)
        carrying.confirm_start(session)
        if command.has_terminal:
            return await _as_sshd_would(session, command)

        def kill(*_: object) -> None:
            command.signal_group(signal.SIGKILL)

        command.exited.add_done_callback(kill)
        with closing(command), carrying.feeding(session, command, on_close=kill):
            await carrying.send_output(session, command, until=command.exited)
            await command.exited
        return command.exit_code

    def _start_beside_rank(self, session: Session, words: Sequence[str]) -> Command:
        rank, launch = session.get_extra_info("rank"), self._workplace.launch
        env = self._workplace.environments[rank]
        pid = self._setup.rank_pids.get(rank)
        if pid and not _is_child_of(pid, self._setup.executor_pid):
            raise CannotStartError(f"cannot run {words[0]}: rank {rank} has exited", 126)
        if rank == 0 and self._interactive:
            pid = self._interactive.pid
        env = env | {"GANGLINE_RANK_PID": str(pid)} if pid else env
        return self._children.start(words, env, launch.directory, carrying.terminal_of(session))


async def _as_sshd_would(session: Session, command: Command) -> int:
    """A caller that leaves hangs the command up, so what it started under nohup stays."""

    def hang_up() -> None:
        if not command.exited.done():
            command.signal_group(signal.SIGHUP)
        command.close()

    with closing(command), carrying.feeding(session, command, on_close=hang_up):
        # A job in the background keeps a terminal open, and that must not keep the session.
        until = command.exited if command.has_terminal else None
        await carrying.send_output(session, command, until)
        await command.exited
    return command.exit_code


def _is_child_of(pid: int, parent: int) -> bool:
    with suppress(psutil.Error):  # It has exited.
        process = psutil.Process(pid)
        return is_alive(process) and process.ppid() == parent
    return False
