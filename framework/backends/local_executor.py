"""An executor that the standalone backend runs as its child, and talks to through pipes."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from gangline.framework.backends.base import EXECUTOR_COMMAND
from gangline.framework.backends.outbox import Outbox
from gangline.protocol import codec
from gangline.protocol.executor_messages import (
    FINAL_PHASES,
    Launch,
    Probe,
    Report,
    ToExecutor,
    ToScheduler,
    decode_for_scheduler,
)

log = logging.getLogger(__name__)


class LocalExecutor:
    """Only `wait` blocks. One thread starts the process and reads from it, and another writes."""

    def __init__(self, task: Launch | Probe, sandbox: Path) -> None:
        self._task_id, self._sandbox = task.task_id, sandbox
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._early_signals: list[signal.Signals] = []
        self._outbox = Outbox("executor-writer")
        self._outbox.call(lambda: self._write(b"launch " + codec.encode(task)))

    def start(
        self, on_message: Callable[[ToScheduler], None], on_exit: Callable[[str], None]
    ) -> None:
        """`on_message` may reject a message with ValueError. `on_exit` is told how it ended."""
        self._reader = threading.Thread(
            target=lambda: on_exit(self._run(on_message)), name="executor-reader", daemon=True
        )
        self._reader.start()

    def tell(self, message: ToExecutor) -> None:
        self._outbox.tell(message, lambda: self._write(b"tell " + codec.encode(message)))

    def stop_task(self, grace_s: float | None) -> None:
        grace = "" if grace_s is None else f" {grace_s}"
        self._outbox.call(partial(self._write, f"kill {self._task_id}{grace}".encode()))

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)  # or a frozen executor would never end

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def wait(self) -> None:
        self._reader.join()

    def _signal(self, number: signal.Signals) -> None:
        with self._lock:
            if self._process:
                self._process.send_signal(number)
            else:
                self._early_signals.append(number)

    def _write(self, line: bytes) -> None:
        # The executor has exited, and the reader reports that.
        with contextlib.suppress(OSError, ValueError):
            self._stdin.write(line + b"\n")
            self._stdin.flush()

    def _run(self, on_message: Callable[[ToScheduler], None]) -> str:
        try:
            process = self._spawn()
        except OSError as error:
            return f"cannot start an executor: {error}"
        assert process.stdin
        assert process.stdout
        self._stdin = process.stdin
        self._outbox.start()
        # Closing the stdin of an executor that has exited can raise BrokenPipeError.
        with contextlib.suppress(BrokenPipeError), process, contextlib.closing(self._outbox):
            if not self._read(process.stdout, on_message):
                # Do this before waiting for the process, after which its pid could be reused.
                _kill_session(process.pid)
        return f"the executor died (exit status {process.returncode})"

    def _spawn(self) -> subprocess.Popen[bytes]:
        with (self._sandbox / "executors.log").open("ab") as errors:
            process = subprocess.Popen(
                [*EXECUTOR_COMMAND, "--standalone"],
                cwd=self._sandbox,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        with self._lock:
            self._process = process
            for number in self._early_signals:
                process.send_signal(number)
        return process

    def _read(self, lines: IO[bytes], on_message: Callable[[ToScheduler], None]) -> bool:
        """Returns whether the executor saw its task to the end."""
        ended = False
        for line in lines:
            try:
                on_message(message := decode_for_scheduler(line))
            except ValueError as error:
                log.warning("ignoring a malformed message of task %s: %s", self._task_id, error)
            else:
                ended |= isinstance(message, Report) and message.phase in FINAL_PHASES
        return ended


def _kill_session(session: int) -> None:
    for process in psutil.process_iter():
        # Skip processes that have already exited, or that we may not signal.
        with contextlib.suppress(OSError, psutil.Error):
            if process.pid != session and os.getsid(process.pid) == session:
                for member in [*process.children(recursive=True), process]:
                    member.kill()
