"""Let a job's own user into one of its running tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gangline.errors import InvalidRequestError
from gangline.framework.backends.base import Backend
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job, TaskHandle
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services.exec_by_message import ExecSession
from gangline.framework.services.job_lookup import JobLookup, enterable
from gangline.framework.services.running_jobs import running_task
from gangline.framework.services.tokens import Caller
from gangline.protocol.ssh_orders import SshKeys
from gangline.ssh.keys import keys_for


@dataclass(frozen=True)
class Entrance:
    """The way to a rank."""

    task: TaskHandle
    rank: int
    ssh_address: tuple[str, int] | None
    """None if its executor has no SSH server."""
    seed: str | None = field(repr=False)

    def ssh(self) -> tuple[tuple[str, int], SshKeys]:
        if not (self.ssh_address and self.seed):
            raise InvalidRequestError(
                f"an older Gangline started the task on {self.task.hostname}, so only plain "
                "`exec` can reach it"
            )
        return self.ssh_address, keys_for(self.seed, self.rank)


class EntryService:
    def __init__(self, loop: SchedulerLoop, lookup: JobLookup, backend: Backend) -> None:
        self._loop, self._lookup, self._backend = loop, lookup, backend

    def entrance(self, caller: Caller, job_id: int, rank: int) -> Entrance:
        def look(job: Job, _: Scheduler | None) -> Entrance:
            task = running_task(enterable(caller, job, "enter it"), rank)
            if task.phase == "ended":
                raise InvalidRequestError(f"rank {rank} has exited")
            address = (task.address, task.ssh_port) if task.ssh_port else None
            return Entrance(task.handle, rank, address, job.attempt.ssh_seed)

        return self._lookup.read(job_id, look)

    def exec_by_message(self, entrance: Entrance, command: Sequence[str]) -> ExecSession:
        return ExecSession(self._loop, self._backend, entrance.task, entrance.rank, command)
