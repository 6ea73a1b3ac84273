"""What the parts of the core share while they handle one event."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable
from random import Random

from gangline.framework.core.actions import Action, SaveJob
from gangline.framework.core.state.job_table import JobTable
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.settings import Limits, Settings
from gangline.protocol.api_types import State

# After a pause or a reconnection, what happened meanwhile gets this long to reach us.
_CATCH_UP_S = 10


class Timers:
    """Calls to make at given times. Setting a key again replaces its earlier timer."""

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

    def shift(self, step_s: float) -> None:
        self._times = {key: at + step_s for key, at in self._times.items()}
        self._heap = sorted((at + step_s, order, key) for at, order, key in self._heap)

    def fire_due(self, now: float) -> None:
        while (at := self.earliest()) is not None and at <= now:
            key = heapq.heappop(self._heap)[2]
            del self._times[key]
            self._calls.pop(key)()


class Context:
    """The current time, the settings, the job table, and the actions that the event has led to."""

    def __init__(self, settings: Settings, random: Random) -> None:
        self.settings = settings
        self.limits = Limits()
        self.random = random
        self.jobs = JobTable()
        self.timers = Timers()
        self.now = 0.0
        self.connected_at: float | None = None
        self.away_until = -math.inf
        """When we last reconnected, or resumed after a pause."""
        self.replan = False
        """Whether the planner should run before this event is over."""
        self.want_offers = False
        """Whether to ask Mesos to offer again what we have declined."""
        self._actions: list[Action] = []

    def emit(self, action: Action) -> None:
        self._actions.append(action)

    def save(self, job: Job, what_happened: str | None = None) -> None:
        """Have a changed job stored, with a new entry in its timeline if one is given."""
        if what_happened:
            self.jobs.record(job, what_happened, self.now)
        else:
            self.jobs.mark_changed(job)

    def transition(self, job: Job, state: State, why: str) -> None:
        self.jobs.transition(job, state, why, self.now)

    def replan_and_revive(self) -> None:
        """For a change after which offers that we declined may be of use."""
        self.replan = self.want_offers = True

    def replan_at(self, key: Hashable, at: float) -> None:
        self.timers.set(key, at, lambda: setattr(self, "replan", True))

    @property
    def caught_up_at(self) -> float:
        return self.away_until + _CATCH_UP_S

    @property
    def catching_up(self) -> bool:
        return self.now < self.caught_up_at

    def deadline(self, since: float, limit_s: float) -> float:
        """When a task is overdue. It gets the whole limit again after we reconnect."""
        return self.allow_for_absence(since, max(since, self.connected_at or 0) + limit_s)

    def allow_for_absence(self, since: float, at: float) -> float:
        """Put the deadline `at` off until we have caught up, if we were away after `since`."""
        return max(at, self.caught_up_at) if since < self.away_until else at

    def set_deadline(self, key: Hashable, at: float, overdue: Callable[[], None]) -> None:
        """A timer for an answer that has not come. It waits until we have caught up."""

        def expire() -> None:
            if self.catching_up:
                self.set_deadline(key, self.caught_up_at, overdue)
            else:
                overdue()

        self.timers.set(key, at, expire)

    def shift(self, step_s: float) -> None:
        self.connected_at = self.connected_at and self.connected_at + step_s
        self.away_until += step_s
        self.timers.shift(step_s)
        for job in self.jobs.unfinished.values():
            job.shift(step_s)
            self.save(job)

    def pop_actions(self) -> list[Action]:
        actions: list[Action] = [*map(SaveJob, self.jobs.pop_changed()), *self._actions]
        self._actions = []
        return actions
