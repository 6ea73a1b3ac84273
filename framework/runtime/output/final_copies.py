"""Copy the output of each task that has ended, trying again until the copy is complete."""

import contextlib
import heapq
import logging
import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

from gangline.framework.runtime.output.copier import Copier
from gangline.framework.runtime.output.copies import Copy
from gangline.framework.runtime.output.ledger import Ledger
from gangline.framework.runtime.output.task_output import TaskOutput

log = logging.getLogger(__name__)

# The next gang is being launched just as one ends, and copying would compete with that.
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 300


@dataclass(frozen=True, order=True, slots=True)
class _Due:
    at: float
    pause_s: float
    give_up_at: float
    output: TaskOutput = field(compare=False)


class FinalCopies:
    """Its thread only keeps time. The agents' readers do the copying."""

    def __init__(self, copier: Copier, ledger: Ledger, give_up_s: float) -> None:
        self._copier, self._ledger, self._give_up_s = copier, ledger, give_up_s
        self._inbox: queue.SimpleQueue[_Due | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="final-copies", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._inbox.put(None)
        if self._thread.is_alive():
            self._thread.join(5)

    def add(self, output: TaskOutput) -> None:
        """Thread-safe, and free of I/O."""
        now = time.monotonic()
        self._inbox.put(_Due(now + _FIRST_PAUSE_S, _FIRST_PAUSE_S, now + self._give_up_s, output))

    def _run(self) -> None:
        heap: list[_Due] = []
        while True:
            wait_s = max(0, heap[0].at - time.monotonic()) if heap else None
            with contextlib.suppress(queue.Empty):  # The first in the heap has fallen due.
                if (due := self._inbox.get(timeout=wait_s)) is None:
                    return
                heapq.heappush(heap, due)
            while heap and heap[0].at <= time.monotonic():
                self._try(heapq.heappop(heap))

    def _try(self, due: _Due) -> None:
        if due.pause_s > _FIRST_PAUSE_S and not self._ledger.room_bytes(due.output.user):
            self._postpone(due)  # The first try has marked the gap.
            return
        try:
            self._copier.refresh(due.output).add_done_callback(partial(self._tried, due))
        except RuntimeError as error:  # No thread could be started.
            log.warning("cannot copy job %d's output just now: %s", due.output.job_id, error)
            self._postpone(due)

    def _tried(self, due: _Due, result: Future[Copy]) -> None:
        if result.exception() or not result.result().complete:
            self._postpone(due)

    def _postpone(self, due: _Due) -> None:
        pause_s = min(2 * due.pause_s, _LONGEST_PAUSE_S)
        if (at := time.monotonic() + pause_s) < due.give_up_at:
            self._inbox.put(replace(due, at=at, pause_s=pause_s))
