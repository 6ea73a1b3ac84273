"""The one thread that reads output from an agent, and the queue in front of it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

from gangline.framework.runtime.output.copies import Copy
from gangline.framework.runtime.output.task_output import TaskOutput

log = logging.getLogger(__name__)

_T = TypeVar("_T")
Steps = Generator[None, None, Copy]
"""The copying of one task. It yields wherever another task may take a turn."""

SILENT = "its agent does not answer"
_PATIENCE_S, _PATIENCE_ONCE_SILENT_S = 3, 0.2
_IDLE_S = 3  # Longer than a follower's pause, so that polling does not start a thread each time.


class AgentError(Exception):
    """The message is the cause, as users are told it."""


@dataclass
class _Request:
    output: TaskOutput
    asked_at: float = 0
    steps: Steps | None = None
    result: Future[Copy] = field(default_factory=Future)


class AgentReader:
    """The agent's tasks take turns, so a large copy does not hold up a small one."""

    def __init__(self, agent: str, copy: Callable[[TaskOutput, "AgentReader"], Steps]) -> None:
        self._agent, self._copy = agent, copy
        self._changed = threading.Condition()
        self._waiting: dict[str, _Request] = {}
        self._running = self._closed = False
        self._late_at = math.inf
        self._timed_out_at: float | None = None
        """When the last call failed, if it failed after a long wait."""
        self._asked_at = 0.0

    @property
    def late(self) -> bool:
        """Whether the call under way has taken so long that nobody should wait for it."""
        return time.monotonic() > self._late_at

    def request(self, output: TaskOutput) -> Future[Copy]:
        """Bring the copy up to date. Requests that wait together for a task share one read."""
        with self._changed:
            if not self._running:
                threading.Thread(
                    target=self._run, name=f"output-{self._agent}", daemon=True
                ).start()
                self._running = True
            if (request := self._waiting.get(output.task.id)) is None:
                request = self._waiting[output.task.id] = _Request(output)
                request.result.set_running_or_notify_cancel()  # So no one of them can cancel it.
            elif output.ended:
                request.output = output
            request.asked_at = time.monotonic()
            self._changed.notify()
            return request.result

    def close(self) -> None:
        """Begin no further step. A frozen agent is not waited for."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def ask(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Make a call to the agent, from within a step. Raises AgentError if it gives no answer."""
        if self._timed_out_at and self._asked_at < self._timed_out_at:
            raise AgentError(SILENT)  # It has already waited behind the call that timed out.
        began = time.monotonic()
        self._late_at = began + (_PATIENCE_ONCE_SILENT_S if self._timed_out_at else _PATIENCE_S)
        self._timed_out_at = None
        try:
            return call(*arguments)
        except FileNotFoundError:
            raise
        except OSError as error:
            if time.monotonic() - began > _PATIENCE_S / 2:
                self._timed_out_at = time.monotonic()
                raise AgentError(SILENT) from error
            raise AgentError(f"cannot read from its agent: {error.strerror or error}") from error
        finally:
            self._late_at = math.inf

    def _run(self) -> None:
        turns: dict[str, _Request] = {}
        while self._admit(turns):
            task_id = next(iter(turns))
            if self._step(request := turns.pop(task_id)):
                turns[task_id] = request

    def _admit(self, turns: dict[str, _Request]) -> bool:
        """Give a turn to each waiting request whose task has none. False ends the thread."""
        with self._changed:
            self._changed.wait_for(lambda: turns or self._waiting or self._closed, _IDLE_S)
            for task_id in [each for each in self._waiting if each not in turns]:
                turns[task_id] = self._waiting.pop(task_id)
            self._running = bool(turns) and not self._closed
            return self._running

    def _step(self, request: _Request) -> bool:
        """Returns whether there is more to do."""
        self._asked_at = request.asked_at
        request.steps = request.steps or self._copy(request.output, self)
        try:
            next(request.steps)
        except StopIteration as end:
            request.result.set_result(end.value)
        except Exception as error:
            log.exception("copying job %d's output failed", request.output.job_id)
            request.result.set_exception(error)
        return not request.result.done()
