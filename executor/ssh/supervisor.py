"""The executor's side of the SSH server: hold its port, start it when needed, and hear from it."""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from gangline.executor.device_locks import Claim
from gangline.executor.errors import TaskError
from gangline.executor.identity import Identity
from gangline.executor.inbox import (
    Inbox,
    InteractiveRankChanged,
    RankExited,
    SshCalled,
    SshExited,
    SshMessage,
)
from gangline.executor.network import interface_of
from gangline.executor.prctl import die_with_parent
from gangline.executor.processes import Ranks
from gangline.executor.ssh.setup import Setup
from gangline.executor.workplace import Workplace
from gangline.protocol import codec, sandbox_paths
from gangline.protocol.executor_messages import Exec, ExecChunk, Failure, Launch

log = logging.getLogger(__name__)

_COMMAND = (sys.executable, "-P", "-m", "gangline.executor.ssh")
_MOST_STARTS = 10


class SshServer:
    """Main thread only."""

    def __init__(self, launch: Launch, inbox: Inbox, cleanup: ExitStack) -> None:
        """Take the port. Raises TaskError."""
        self._inbox, self._cleanup = inbox, cleanup
        self._has_ranks = bool(launch.script or launch.awaits_client)
        """It runs steps or rank 0, so it starts at once and the task cannot outlive it."""
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0
        self._closed = False
        self._listener = _listen(launch) if launch.ssh_seed else None
        self.port: int | None = self._listener.getsockname()[1] if self._listener else None
        cleanup.callback(self._close)

    def serve(
        self,
        ranks: Ranks,
        workplace: Workplace,
        claim: Claim,
        identity: Identity | None,
        log_sink: int | None,
    ) -> None:
        """Call it once the executor's own ranks have started. Raises OSError."""
        if self._listener:
            self._ranks, port = ranks, self._listener.fileno()
            self._setup = Setup(workplace, claim, identity, os.getpid(), ranks.pids, port, log_sink)
            self._start() if self._has_ranks else self._await_call()

    def handle(self, message: SshMessage) -> Failure | None:
        """Returns why the task must end, if it must."""
        match message:
            case SshCalled():
                try:
                    self._start()
                except OSError as error:
                    log.warning("cannot start the SSH server: %s", error)
                    self._close()
            case SshExited(code) if self._has_ranks:
                problem = f"its SSH server died (exit status {code}), and its ranks with it"
                return Failure(fault="job", message=problem, exit_code=1)
            case SshExited():
                self._await_call() if self._starts < _MOST_STARTS else self._close()
            case InteractiveRankChanged(pid=int(pid)):
                self._ranks.pids[0] = pid
            case InteractiveRankChanged(code=int(code)):
                self._inbox.put(RankExited(0, code))
            case InteractiveRankChanged(failure=failure):
                return failure
        return None

    def stop_its_ranks(self) -> None:
        """Steps and an interactive rank 0 get the whole grace. Other sessions stop after ranks."""
        if self._has_ranks and self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):  # It has just died.
                os.kill(self._process.pid, signal.SIGTERM)

    def _await_call(self) -> None:
        assert self._listener
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)

        def wait() -> None:
            waiting.poll()
            if not self._closed:
                self._inbox.put(SshCalled())

        threading.Thread(target=wait, daemon=True).start()

    def _start(self) -> None:
        self._starts += 1
        process = self._process = self._ranks.add(
            lambda: subprocess.Popen(
                _COMMAND,
                env={k: v for k, v in os.environ.items() if not k.startswith("MESOS_")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=self._setup.descriptors,
                preexec_fn=_prepare_child,
                process_group=0,
            ),
            lambda code: self._inbox.put(SshExited(code)),
        )
        streams = (codec.encode(self._setup), process.stdin, process.stdout)
        reader = threading.Thread(target=self._talk, args=streams, daemon=True)
        reader.start()
        self._cleanup.callback(reader.join)  # or the executor's next task could get its news

    def _talk(self, setup: bytes, its_input: IO[bytes], news: IO[bytes]) -> None:
        with suppress(BrokenPipeError), its_input:  # It has died, which is reported as an exit.
            its_input.write(setup)
        with news:
            for line in news:
                self._inbox.put(codec.decode(line, InteractiveRankChanged))

    def _close(self) -> None:
        self._closed = True
        if self._listener:
            with suppress(OSError):  # Some systems refuse this. On Linux it wakes `_await_call`.
                self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()


def refuse_exec_by_message(folder: Path, message: Exec) -> None:
    """Only a scheduler from before the SSH server, or a task that one launched, would ask this."""
    problem = "an older scheduler launched this task, so `exec` cannot reach it; requeue the job"
    path = folder / sandbox_paths.exec_name(message.exec_id)
    with suppress(OSError):  # The client then waits until it is interrupted.
        path.write_bytes(codec.encode(ExecChunk(exit_code=126, problem=problem)) + b"\n")


def _listen(launch: Launch) -> socket.socket:
    address = launch.address if interface_of(launch.address) else ""
    try:
        return socket.create_server((address, launch.ssh_port or 0))
    except OSError as error:
        if launch.script:  # The gang's other hosts count on that very port.
            problem = f"cannot use the offered port {launch.ssh_port}: {error}"
            raise TaskError("cluster", problem) from error
    return socket.create_server((address, 0))


def _prepare_child() -> None:
    die_with_parent(signal.SIGHUP)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until it is able to stop in order
