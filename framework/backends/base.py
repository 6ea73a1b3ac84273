"""The interface between the scheduler loop and a backend."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gangline.discovery import Inventory
from gangline.framework.core import actions
from gangline.framework.core.events import Event, PullReported, StacksTaken, TaskUpdated
from gangline.framework.core.state.jobs import TaskHandle
from gangline.protocol import codec
from gangline.protocol.executor_messages import (
    Fetch,
    Go,
    Launch,
    Probe,
    Pulling,
    Report,
    SetTimeLimit,
    Stacks,
    TakeStacks,
    ToExecutor,
)

EXECUTOR_COMMAND = (sys.executable, "-P", "-m", "gangline.executor")

ExecutorCall = actions.StartRanks | actions.TellTimeLimit | actions.AskForStacks
Call = (
    ExecutorCall
    | actions.KillTask
    | actions.RetireExecutor
    | actions.DeclineOffers
    | actions.AnswerInverseOffer
    | actions.Revive
    | actions.LimitOffers
    | actions.Suppress
    | actions.Reconcile
)


class Post(Protocol):
    def __call__(self, event: Event, committed: Callable[[], None] | None = None) -> None:
        """Queue an event. `committed` is called once the changes that it causes have been saved."""


@dataclass(frozen=True)
class LaunchRequest:
    task: TaskHandle
    message: Launch | Probe
    user: str | None = None
    grace_s: float = 0


def update_from(report: Report, host_id: str) -> TaskUpdated:
    """Turn an executor's report into an event. Raises ValueError if its inventory is malformed."""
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
        rank_statuses=report.ranks,
        filled_devices=report.filled_devices,
        health_problem=report.health_problem,
        ssh_port=report.ssh_port,
    )


def message_for(call: ExecutorCall) -> ToExecutor:
    match call:
        case actions.StartRanks(task):
            return Go(task_id=task.id)
        case actions.TellTimeLimit(task, limit_s):
            return SetTimeLimit(task_id=task.id, time_limit_s=limit_s)
        case actions.AskForStacks(task, request_id):
            return TakeStacks(task_id=task.id, request_id=request_id)


def pass_on(message: Fetch | Stacks | Pulling, post: Post, fetch: Callable[[Fetch], None]) -> None:
    """For an executor's messages other than reports, which each backend treats in its own way."""
    match message:
        case Fetch():
            fetch(message)
        case Stacks():
            post(StacksTaken(message))
        case Pulling():
            post(PullReported(message.task_id, message.progress))


class Backend(Protocol):
    def start(self, post: Post, fetch: Callable[[Fetch], None]) -> None:
        """Start posting events. Raises GanglineError if the backend clearly cannot work."""

    def stop(self) -> None: ...

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        """Launch tasks without blocking. A failure is reported later, as an event."""

    def call(self, call: Call) -> None:
        """Make a call without blocking. The call may be lost."""

    def tell(self, task: TaskHandle, message: ToExecutor) -> None:
        """Send a message to the task's executor without blocking. The message may be lost."""

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        """Names and sizes in a folder of the task's sandbox.

        Raises FileNotFoundError if the folder or the sandbox is missing, and otherwise OSError.
        """

    def discard_files(self, task: TaskHandle, folder: str) -> None:
        """Allow the files in this folder to be deleted, now that the scheduler has copied them."""

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        """Read up to `length` bytes. A missing file reads as empty; other errors raise OSError."""
