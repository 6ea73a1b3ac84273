"""The one thread that reads output from an agent, and the queue in front of it."""

import logging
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
_SLOW_FAILURE_S = 1.5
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
        self._name, self._copy = f"output-{agent}", copy
        self._changed = threading.Condition()
        self._waiting: dict[str, _Request] = {}
        self._thread: threading.Thread | None = None
        self._closed = False
        self._call_began_at: float | None = None
        self._timed_out_at: float | None = None
        """When the last call failed, if it failed after a long wait."""
        self._asked_at = 0.0

    def is_late(self, output: TaskOutput) -> bool:
        """Whether the call under way has taken so long that the task's readers should not wait.

        An agent that has reported the task's end is probably just busy, and a reader may get no
        later chance at that output. So then the first call is waited for until it times out.
        """
        began_at = self._call_began_at
        waited_s = 0 if began_at is None else time.monotonic() - began_at
        if self._timed_out_at:
            return waited_s > _PATIENCE_ONCE_SILENT_S
        return waited_s > _PATIENCE_S and (output.lost or not output.ended)

    def request(self, output: TaskOutput) -> Future[Copy]:
        """Bring the copy up to date. Requests that wait together for a task share one read."""
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                thread.start()
                self._thread = thread
            if (request := self._waiting.get(output.task.id)) is None:
                request = self._waiting[output.task.id] = _Request(output)
                request.result.set_running_or_notify_cancel()  # So no one of them can cancel it.
            elif output.ended:
                request.output = output
            request.asked_at = time.monotonic()
            self._changed.notify()
            return request.result

    def close(self, deadline: float) -> None:
        """Begin no further step, and wait until `deadline` for the one under way."""
        with self._changed:
            self._closed, thread = True, self._thread
            self._changed.notify()
        if thread:
            thread.join(deadline - time.monotonic())

    def ask(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Make a call to the agent, from within a step. Raises AgentError if it gives no answer."""
        if self._timed_out_at and self._asked_at < self._timed_out_at:
            raise AgentError(SILENT)  # It has already waited behind the call that timed out.
        began_at = self._call_began_at = time.monotonic()
        timed_out_at = None
        try:
            return call(*arguments)
        except FileNotFoundError:
            raise
        except OSError as error:
            if time.monotonic() - began_at > _SLOW_FAILURE_S:
                timed_out_at = time.monotonic()
                raise AgentError(SILENT) from error
            raise AgentError(f"cannot read from its agent: {error.strerror or error}") from error
        finally:
            self._call_began_at, self._timed_out_at = None, timed_out_at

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
            if self._closed or not turns:
                self._thread = None
            return self._thread is not None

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
