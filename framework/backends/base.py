"""What the service needs of a backend."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gangline.discovery import Inventory
from gangline.framework.core import actions
from gangline.framework.core.events import Event, TaskUpdated
from gangline.framework.core.state.jobs import TaskHandle
from gangline.protocol import codec
from gangline.protocol.executor_messages import Fetch, Launch, Probe, Report, ToExecutor

EXECUTOR_COMMAND = (sys.executable, "-P", "-m", "gangline.executor")

Call = (
    actions.StartRanks
    | actions.TellTimeLimit
    | actions.KillTask
    | actions.RetireExecutor
    | actions.DeclineOffers
    | actions.AnswerInverseOffer
    | actions.Revive
    | actions.Suppress
    | actions.Reconcile
)


class Post(Protocol):
    def __call__(self, event: Event, committed: Callable[[], None] | None = None) -> None:
        """Queue an event. `committed` runs once what follows from it is in the store."""


@dataclass(frozen=True)
class LaunchRequest:
    task: TaskHandle
    message: Launch | Probe
    user: str | None = None
    grace_s: float = 0


def update_from(report: Report, host_id: str) -> TaskUpdated:
    """Raises ValueError."""
    inventory = None if report.inventory is None else codec.convert(report.inventory, Inventory)
    return TaskUpdated(
        report.task_id,
        host_id,
        report.phase,
        report.failure,
        report.device_ids,
        report.use,
        inventory,
        notes=report.notes,
    )


class Backend(Protocol):
    def start(self, post: Post, fetch: Callable[[Fetch], None]) -> None:
        """Raises GanglineError if it is plain that it cannot work."""

    def stop(self) -> None: ...

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        """Does not block. A launch that fails comes back as an event."""

    def call(self, call: Call) -> None:
        """Does not block, and may be lost."""

    def tell(self, task: TaskHandle, message: ToExecutor) -> None:
        """Likewise."""

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        """Names and sizes in a folder of the task's sandbox, if it exists. Raises OSError."""

    def discard_files(self, task: TaskHandle, folder: str) -> None:
        """They have been copied, and may go."""

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        """At most `length` bytes, and none from a file that is gone. Raises OSError."""
