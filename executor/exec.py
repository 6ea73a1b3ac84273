"""`gangline exec`: run a command beside a rank, and leave its output in the sandbox."""

import contextlib
import os
import selectors
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from gangline.executor.processes import Ranks
from gangline.protocol import codec, sandbox_paths
from gangline.protocol.executor_messages import Exec, ExecChunk

_LEASE_S = 10
_MAX_OUTPUT_BYTES = 16 << 20
_POLL_S = 0.05


class ExecSessions:
    def __init__(self, folder: Path, ranks: Ranks, envs: Mapping[int, dict[str, str]]) -> None:
        self._folder, self._ranks, self._envs = folder, ranks, envs
        self._sessions: dict[str, _ExecSession] = {}

    def take(self, message: Exec) -> None:
        """Start the command, or renew its lease if it has already started.

        The scheduler repeats the message for as long as a client is reading the output.
        """
        if message.exec_id not in self._sessions:
            session = _ExecSession(self._folder / sandbox_paths.exec_name(message.exec_id))
            self._sessions[message.exec_id] = session
            session.start(self._ranks, message, self._envs[message.rank])
        self._sessions[message.exec_id].renew()

    def drain(self) -> None:
        for session in self._sessions.values():
            session.join()


class _ExecSession:
    """One `exec` command. If it is still running, the stop sequence kills it with the ranks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._code: int | None = None
        self._thread: threading.Thread | None = None
        self.renew()

    def renew(self) -> None:
        self._expires_at = time.monotonic() + _LEASE_S

    def start(self, ranks: Ranks, message: Exec, env: dict[str, str]) -> None:
        (out, out_sink), (err, err_sink) = os.pipe(), os.pipe()
        try:
            pid = ranks.start_beside(message, env, out_sink, err_sink, self._exited)
        except (OSError, ValueError) as error:
            problem = f"cannot run {message.command[0]}: {getattr(error, 'strerror', error)}"
            code = 127 if isinstance(error, FileNotFoundError) else 126
            self._write(ExecChunk(exit_code=code, problem=problem))
            os.close(out)
            os.close(err)
        else:
            self._thread = threading.Thread(target=self._relay, args=(pid, out, err), daemon=True)
            self._thread.start()
        finally:
            os.close(out_sink)
            os.close(err_sink)

    def join(self) -> None:
        if self._thread:
            self._thread.join(5)

    def _exited(self, code: int) -> None:
        self._code = 128 - code if code < 0 else code

    def _relay(self, pid: int, out: int, err: int) -> None:
        size, problem = 0, None
        streams: dict[int, Literal["stdout", "stderr"]] = {out: "stdout", err: "stderr"}
        with selectors.DefaultSelector() as selector:
            for source in streams:
                selector.register(source, selectors.EVENT_READ)
            while not problem:
                # Check for the exit before polling the pipes, so that the last output is not lost.
                exited = self._code is not None
                ready = selector.select(0 if exited else _POLL_S)
                if exited and not ready:
                    break
                for key, _ in ready:
                    if data := os.read(key.fd, 1 << 16):
                        self._write(ExecChunk(stream=streams[key.fd], data=data))
                        size += len(data)
                    else:
                        selector.unregister(key.fd)
                if size > _MAX_OUTPUT_BYTES:
                    problem = "stopped at the limit of 16 MiB of output"
                elif time.monotonic() > self._expires_at:
                    problem = "stopped, as nobody was reading its output"
        # An error means that no process is left that we can signal.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)  # The command may have left background processes.
        for source in streams:
            os.close(source)
        code = 128 + signal.SIGKILL if problem else self._code
        self._write(ExecChunk(exit_code=code, problem=problem))

    def _write(self, chunk: ExecChunk) -> None:
        # A failed write, as on a full disk, loses this output but must not stop the job.
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            file.write(codec.encode(chunk) + b"\n")
