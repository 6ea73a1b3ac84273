"""The executor's side of the standalone backend: a message per line, on stdin and stdout."""

import contextlib
import os
import threading

from gangline.executor.inbox import Inbox, Kill, Shutdown
from gangline.protocol import codec
from gangline.protocol.executor_messages import ToScheduler, decode_for_executor, decode_task


class PipeLink:
    idle_s = 0.0

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._reports = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        threading.Thread(target=self._listen, daemon=True).start()

    def report(self, report: ToScheduler) -> None:
        # A broken pipe means that the server has exited. `_listen` then posts Shutdown.
        with contextlib.suppress(BrokenPipeError):
            self._reports.write(codec.encode(report) + b"\n")
            self._reports.flush()

    def send_unreliable(self, message: ToScheduler) -> None:
        self.report(message)

    def close(self) -> None:
        pass

    def _listen(self) -> None:
        for line in os.fdopen(os.dup(0), "rb"):
            match line.rstrip().split(b" ", 1):
                case [b"launch", data]:
                    self._inbox.put(decode_task(data))
                case [b"tell", data] if message := decode_for_executor(data):
                    self._inbox.put(message)
                case [b"kill", arguments]:
                    task_id, _, grace_s = arguments.decode().partition(" ")
                    self._inbox.put(Kill(task_id, float(grace_s or "inf")))
        self._inbox.put(Shutdown("the server stopped"))
