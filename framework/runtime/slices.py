"""Long work on the scheduler's thread, done a slice at a time so that events pass in between."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")
_SLICE_S = 0.003


class Slices:
    """Pieces of work take turns. Scheduler thread only."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Iterator[Any], list[Any], Future[list[Any]]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, work: Iterator[_T | None], done: Future[list[_T]]) -> None:
        """Run the first slice now. `done` gets all that `work` yields but None, or its error.

        A slice can end at any `yield`, and anything may have changed when the next one begins.
        """
        self._advance(work, [], done)

    def run_one(self) -> None:
        if self._waiting:
            self._advance(*self._waiting.popleft())

    def _advance(self, work: Iterator[_T | None], items: list[_T], done: Future[list[_T]]) -> None:
        until = time.monotonic() + _SLICE_S
        try:
            for item in work:
                if item is not None:
                    items.append(item)
                if time.monotonic() > until:
                    self._waiting.append((work, items, done))
                    return
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(items)
