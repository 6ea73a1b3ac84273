"""Read the time, and notice when the clock has stepped or this process has been paused."""

import time
from typing import NamedTuple

TICK_S = 1
"""The clock must be read at least this often, so that a longer gap is known to be a pause."""
_LEAST_PAUSE_S = 3
_LEAST_STEP_S = 0.5


class Reading(NamedTuple):
    now: float
    step_s: float
    """How far the clock has jumped since the last reading, or 0."""
    paused_s: float
    """The time since the last reading if that was too long, or 0."""


class Clock:
    """Unix time, checked against the monotonic clock, which cannot be set."""

    def __init__(self) -> None:
        self.last_read, self._steady = _both_clocks()

    def read(self) -> Reading:
        now, steady = _both_clocks()
        passed_s = steady - self._steady
        step_s = now - self.last_read - passed_s
        self.last_read, self._steady = now, steady
        return Reading(
            now,
            step_s if abs(step_s) >= _LEAST_STEP_S else 0,
            passed_s if passed_s >= _LEAST_PAUSE_S else 0,
        )


def _both_clocks() -> tuple[float, float]:
    """At one moment. A pause between the two calls would otherwise look like a step."""
    while True:
        before, now, after = time.monotonic(), time.time(), time.monotonic()
        if after - before < _LEAST_STEP_S / 10:
            return now, after
