"""What wakes the executor's main thread. Other threads and signal handlers only post these."""

from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from gangline.protocol.executor_messages import Fetch, Launch, Probe, Report, ToExecutor


@dataclass(frozen=True)
class Kill:
    task_id: str


@dataclass(frozen=True)
class Shutdown:
    reason: str


@dataclass(frozen=True)
class RankExited:
    rank: int
    code: int
    """Negative for a signal."""


@dataclass(frozen=True)
class AllGone:
    """No rank is left, and nothing that a rank started."""


@dataclass(frozen=True)
class Sampled:
    """The monitor has new readings."""


Message = Launch | Probe | ToExecutor | Kill | Shutdown | RankExited | AllGone | Sampled
Inbox = SimpleQueue[Message]


class Link(Protocol):
    """The way to the scheduler. It posts what the scheduler says to the inbox."""

    idle_s: float
    """How long to wait for another task."""

    def report(self, report: Report) -> None:
        """Deliver in order and at least once, without blocking."""

    def send_unreliable(self, message: Report | Fetch) -> None:
        """Send without blocking, at the risk of its being lost."""

    def close(self) -> None:
        """Return once every report has been taken over, or never can be."""
