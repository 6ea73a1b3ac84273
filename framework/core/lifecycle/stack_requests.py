"""Collect the Python stacks of all of a gang's ranks from its executors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from gangline.framework.core.actions import AskForStacks
from gangline.framework.core.context import Context
from gangline.framework.core.state.jobs import Attempt
from gangline.framework.core.state.stack_groups import group_stacks
from gangline.protocol.api_types import JobStacks
from gangline.protocol.executor_messages import RankStack, Stacks

_REPEAT_S, _MOST_ASKS = 1, 15


@dataclass(slots=True)
class _Request:
    attempt: Attempt
    done: Callable[[JobStacks], None]
    asks: int = 0
    answers: dict[str, tuple[RankStack, ...]] = field(default_factory=dict)
    """By task id."""


class StackRequests:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._requests: dict[str, _Request] = {}

    def __contains__(self, request_id: str) -> bool:
        return request_id in self._requests

    def begin(self, request_id: str, attempt: Attempt, done: Callable[[JobStacks], None]) -> None:
        self._requests[request_id] = _Request(attempt, done)
        self._ask(request_id)

    def take(self, stacks: Stacks) -> None:
        if request := self._requests.get(stacks.request_id):
            request.answers[stacks.task_id] = stacks.ranks
            if all(task.id in request.answers for task in request.attempt.live_tasks):
                self._finish(stacks.request_id)

    def _ask(self, request_id: str) -> None:
        context, request = self._context, self._requests[request_id]
        silent = [task for task in request.attempt.live_tasks if task.id not in request.answers]
        if not silent or request.asks == _MOST_ASKS:
            self._finish(request_id)
            return
        request.asks += 1
        for task in silent if context.connected_at is not None else ():
            context.emit(AskForStacks(task.handle, request_id))
        again = partial(self._ask, request_id)
        context.timers.set(("stacks", request_id), context.now + _REPEAT_S, again)

    def _finish(self, request_id: str) -> None:
        self._context.timers.clear(("stacks", request_id))
        request = self._requests.pop(request_id)
        request.done(group_stacks(_every_rank(request)))


def _every_rank(request: _Request) -> Iterator[RankStack]:
    for task, ranks in request.attempt.ranks_by_task():
        if request.attempt.script and task.id in request.answers:
            yield from request.answers[task.id]  # It has none unless a step is running there.
            continue
        problem = "did not answer"
        if task.phase == "ended":
            problem = "exited with code 0" if task.succeeded else "was stopped"
        yield from request.answers.get(task.id) or (
            RankStack(rank=r, problem=problem) for r in ranks
        )
