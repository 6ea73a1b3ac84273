"""Run the admin's health script, and turn its exit code and output into a verdict."""

import os
import queue
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO

from gangline.executor.errors import TaskError
from gangline.executor.inbox import Inbox, Kill, Shutdown
from gangline.executor.plain_text import one_line
from gangline.executor.process_tree import living_descendants, send_signal

TIMEOUT_S = 60
_POLL_S = 0.02
_CLEANUP_S = 3
_TAIL_BYTES = 1 << 14
_MESSAGE_LINES, _MESSAGE_LENGTH = 3, 300


class StoppedError(Exception):
    """The task was stopped before the script gave a verdict."""


def health_problem(path: str, inbox: Inbox) -> str | None:
    """None if the host is healthy. Raises TaskError if the script cannot run."""
    script = _start(path)
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(script.stdout, tail), daemon=True)
    reader.start()
    try:
        code = _wait(script, inbox)
    finally:
        _kill_descendants()
    reader.join(_CLEANUP_S)
    message = _last_lines(bytes(tail))
    if code is None:
        return f"the health script did not finish in {TIMEOUT_S} s: {message}".removesuffix(": ")
    if code == 0:
        return None
    how = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
    return message or f"the health script {how}"


def _start(path: str) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,  # Or the script's `kill 0` would reach the executor.
        )
    except OSError as error:
        no_interpreter = isinstance(error, FileNotFoundError) and os.path.exists(path)
        cause = "its interpreter is missing" if no_interpreter else error.strerror
        raise TaskError("cluster", f"{path}: {cause}") from error


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    while block := os.read(pipe.fileno(), _TAIL_BYTES):
        tail[:] = (tail + block)[-_TAIL_BYTES:]


def _wait(script: subprocess.Popen[bytes], inbox: Inbox) -> int | None:
    """The exit code, or None after the timeout."""
    deadline = time.monotonic() + TIMEOUT_S
    while script.poll() is None and time.monotonic() < deadline:
        with suppress(queue.Empty):
            if isinstance(inbox.get(timeout=_POLL_S), Kill | Shutdown):
                raise StoppedError
    return script.returncode


def _kill_descendants() -> None:
    """Give up after a while: a process that is stuck in a driver or a mount outlives SIGKILL."""
    deadline = time.monotonic() + _CLEANUP_S
    while left := living_descendants():
        if time.monotonic() >= deadline:
            return
        send_signal(left, signal.SIGKILL)
        time.sleep(_POLL_S)


def _last_lines(output: bytes) -> str:
    lines = [line for line in map(one_line, output.decode(errors="replace").splitlines()) if line]
    return "; ".join(lines[-_MESSAGE_LINES:])[-_MESSAGE_LENGTH:]
