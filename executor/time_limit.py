"""Track a task's time limit. The scheduler enforces it; the executor only sends the warning."""

import math
import time

from gangline.protocol.executor_messages import Launch


class TimeLimit:
    """Created just before the ranks start, so its deadline is no later than the scheduler's."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._started_at = time.monotonic()
        self._limit_s: float | None = None
        self.warn_at = math.inf
        """When the warning signal is due, on the monotonic clock."""
        self.variables: dict[str, str] = {}
        if launch.time_limit_s:
            self.variables["GANGLINE_DEADLINE"] = str(int(time.time() + launch.time_limit_s))
            self.change(launch.time_limit_s)

    def change(self, limit_s: float) -> None:
        """Schedule a new warning if the limit has changed. The scheduler may resend a limit."""
        if self._launch.warning_signal and limit_s != self._limit_s:
            self.warn_at = self._started_at + limit_s - self._launch.warning_lead_s
        self._limit_s = limit_s

    def mark_warned(self) -> None:
        self.warn_at = math.inf
