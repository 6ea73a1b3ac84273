import logging
import queue
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)


class Worker:
    """A thread that runs submitted calls in order, and runs `chore` every `every_s` seconds."""

    def __init__(
        self, name: str, chore: Callable[[], object] = lambda: None, every_s: float = 3600
    ) -> None:
        self._chore, self._every_s = chore, every_s
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], object]) -> None:
        self._calls.put(call)

    def stop(self) -> None:
        """Stop after the calls already submitted, waiting at most five seconds for them."""
        self._calls.put(None)
        self._thread.join(5)

    def _run(self) -> None:
        chore_at = time.monotonic() + self._every_s
        while True:
            if (left_s := chore_at - time.monotonic()) <= 0:
                chore_at = time.monotonic() + self._every_s
                self.submit(self._chore)
                continue
            try:
                call = self._calls.get(timeout=left_s)
            except queue.Empty:
                continue
            if call is None:
                return
            try:
                call()
            except Exception:
                log.exception("%s failed", self._thread.name)
