"""Read what a job's ranks print, and run commands beside them."""

from collections.abc import Iterator, Sequence

from gangline.errors import InvalidRequestError, NotFoundError
from gangline.framework.backends.base import Backend
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.job_output import Cursor, JobOutput, TaskOutput, outputs_of
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services.exec import ExecSession
from gangline.framework.services.job_lookup import JobLookup, enterable, owned
from gangline.framework.services.tokens import Caller
from gangline.protocol.api_types import LogChunk
from gangline.units import format_seconds


class OutputService:
    def __init__(
        self, loop: SchedulerLoop, lookup: JobLookup, backend: Backend, logs: JobOutput
    ) -> None:
        self._loop, self._lookup, self._backend, self._logs = loop, lookup, backend, logs

    def output(
        self,
        caller: Caller,
        job_id: int,
        cursor: Cursor,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> tuple[bool, Iterator[LogChunk]]:
        """Return whether the job has finished, and its output after `cursor`.

        With `tail`, `cursor` first moves to that many lines before the end of each rank's output.
        """

        def locate(job: Job, _: Scheduler | None) -> tuple[bool, list[TaskOutput]]:
            owned(caller, job)
            if job.sweep:
                members = f"jobs {job.members[0]} to {job.members[-1]}"
                raise InvalidRequestError(f"job {job.id} is a sweep; ask for {members}")
            if self._logs.expired(job):
                kept = format_seconds(self._logs.keep_s)
                raise NotFoundError(f"output is kept for {kept} after a job ends")
            attempts = (each for each in job.attempts if attempt in (None, each.number))
            return job.finished, outputs_of(job.id, attempts)

        finished, outputs = self._lookup.read(job_id, locate)
        return finished, self._logs.chunks(outputs, cursor, tail)

    def start_exec(
        self, caller: Caller, job_id: int, rank: int, command: Sequence[str]
    ) -> ExecSession:
        def begin(job: Job, _: Scheduler | None) -> ExecSession:
            enterable(caller, job, "exec in it")
            return ExecSession(self._loop, self._backend, job, rank, command)

        return self._lookup.read(job_id, begin)
