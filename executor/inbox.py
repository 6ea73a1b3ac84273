"""The messages that the executor's main thread handles.

Other threads and signal handlers post these to the inbox and leave the work to the main thread.
"""

import math
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from gangline.protocol.executor_messages import (
    Failure,
    Launch,
    Probe,
    Report,
    ToExecutor,
    ToScheduler,
)


@dataclass(frozen=True)
class Kill:
    task_id: str
    most_grace_s: float = math.inf
    """A drain, `cancel --force` or the site's `max_grace` may allow less than the job's grace."""


@dataclass(frozen=True)
class Shutdown:
    reason: str


@dataclass(frozen=True)
class RankExited:
    rank: int
    code: int
    """The exit code, or minus the signal's number if a signal killed the rank."""

    @property
    def exit_code(self) -> int:
        """As a shell gives it: 128 + N for signal N."""
        return self.code if self.code >= 0 else 128 - self.code


@dataclass(frozen=True)
class AllGone:
    """Every rank has exited, and so has every process that the ranks started."""


@dataclass(frozen=True)
class Sampled:
    """The monitor has new readings."""


@dataclass(frozen=True)
class SshCalled:
    """Someone has connected to the task's SSH port, and no server is running there yet."""


@dataclass(frozen=True)
class SshExited:
    code: int


@dataclass(frozen=True)
class InteractiveRankChanged:
    """The SSH server's news of an interactive job's rank 0. One field is set."""

    pid: int | None = None
    code: int | None = None
    failure: Failure | None = None


SshMessage = SshCalled | SshExited | InteractiveRankChanged
Message = (
    Launch | Probe | ToExecutor | Kill | Shutdown | RankExited | AllGone | Sampled | SshMessage
)
Inbox = SimpleQueue[Message]


class Link(Protocol):
    """The connection to the scheduler. It posts the scheduler's messages to the inbox."""

    idle_s: float
    """How long to wait for another task."""

    def report(self, report: Report) -> None:
        """Deliver in order and at least once, without blocking."""

    def send_unreliable(self, message: ToScheduler) -> None:
        """Send without blocking. The message may be lost."""

    def close(self) -> None:
        """Block until every report has been acknowledged, or delivery has become impossible."""
