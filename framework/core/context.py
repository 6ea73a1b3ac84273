"""What the parts of the core share while they handle one event."""

import heapq
import itertools
from collections.abc import Callable, Hashable
from random import Random

from gangline.framework.core.actions import Action, SaveJob
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.settings import Limits, Settings
from gangline.protocol.api_types import Moment


class Timers:
    """At most one for each key."""

    def __init__(self) -> None:
        self._times: dict[Hashable, float] = {}
        self._calls: dict[Hashable, Callable[[], None]] = {}
        self._heap: list[tuple[float, int, Hashable]] = []
        self._order = itertools.count()

    def set(self, key: Hashable, at: float, call: Callable[[], None] = lambda: None) -> None:
        self._calls[key] = call
        if self._times.get(key) != at:
            self._times[key] = at
            heapq.heappush(self._heap, (at, next(self._order), key))

    def clear(self, key: Hashable) -> None:
        self._times.pop(key, None)
        self._calls.pop(key, None)

    def earliest(self) -> float | None:
        while self._heap and self._times.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def fire_due(self, now: float) -> None:
        while (at := self.earliest()) is not None and at <= now:
            key = heapq.heappop(self._heap)[2]
            del self._times[key]
            self._calls.pop(key)()


class Context:
    """The time, the actions so far, and what the rest of the turn has to catch up on."""

    def __init__(self, settings: Settings, random: Random) -> None:
        self.settings = settings
        self.limits = Limits()
        self.random = random
        self.timers = Timers()
        self.now = 0.0
        self.connected_at: float | None = None
        self.replan = False
        self.want_offers = False
        self._actions: list[Action] = []
        self._changed: dict[int, Job] = {}

    def emit(self, action: Action) -> None:
        self._actions.append(action)

    def save(self, job: Job, what_happened: str | None = None) -> None:
        self._changed[job.id] = job
        if what_happened:
            job.timeline.append(Moment(self.now, what_happened))

    def replan_and_revive(self) -> None:
        """Something that was refused may now be wanted: plan anew, and have it offered again."""
        self.replan = self.want_offers = True

    def replan_at(self, key: Hashable, at: float) -> None:
        self.timers.set(key, at, lambda: setattr(self, "replan", True))

    def finish(self) -> list[Action]:
        actions: list[Action] = [*map(SaveJob, self._changed.values()), *self._actions]
        self._changed, self._actions = {}, []
        return actions
