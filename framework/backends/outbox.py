"""Send to a master or an executor without blocking, and without bulk holding up what is urgent."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable

from gangline.protocol.executor_messages import Exec, Piece, ToExecutor

log = logging.getLogger(__name__)

Send = Callable[[], None]


class Outbox:
    """A thread that makes calls in order, and sends bulk when no call is waiting.

    Bulk is what users can cause in any amount: pieces of uploads, and `exec` commands. The two take
    turns. Both are repeated until they arrive, so a repeat replaces the message that still waits.
    """

    def __init__(self, name: str) -> None:
        self._changed = threading.Condition()
        self._calls: deque[Send] = deque()
        self._pieces_by_task: OrderedDict[str, Send] = OrderedDict()
        self._execs_by_id: OrderedDict[str, Send] = OrderedDict()
        self._turns = deque((self._pieces_by_task, self._execs_by_id))
        self._closed = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, wait_s: float = 0) -> None:
        """End the thread after the calls that are waiting. Bulk is dropped."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if wait_s:
            self._thread.join(wait_s)

    def call(self, send: Send) -> None:
        with self._changed:
            self._calls.append(send)
            self._changed.notify()

    def tell(self, message: ToExecutor, send: Send) -> None:
        """`send` sends the message."""
        with self._changed:
            if isinstance(message, Piece):
                self._pieces_by_task[message.task_id] = send
            elif isinstance(message, Exec):
                self._execs_by_id[message.exec_id] = send
            else:
                self._calls.append(send)
            self._changed.notify()

    def _run(self) -> None:
        while send := self._next():
            try:
                send()
            except Exception:
                log.exception("%s failed", self._thread.name)

    def _next(self) -> Send | None:
        with self._changed:
            self._changed.wait_for(lambda: self._calls or self._closed or any(self._turns))
            if self._calls:
                return self._calls.popleft()
            if self._closed:
                return None
            self._turns.rotate()
            return next(filter(None, self._turns)).popitem(last=False)[1]
