"""Read what a job's ranks print."""

from gangline.errors import InvalidRequestError, NotFoundError
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.services.job_lookup import JobLookup, owned
from gangline.framework.services.output_feeds import Feeds, JobTasks, Run
from gangline.framework.services.output_stream import OutputStream
from gangline.framework.services.tokens import Caller
from gangline.units import format_seconds


class OutputService:
    def __init__(self, lookup: JobLookup, logs: JobOutput) -> None:
        self._lookup, self._logs = lookup, logs
        self._feeds = Feeds(lookup, logs)

    def locate(self, caller: Caller, job_id: int) -> JobTasks:
        """Raises unless the job has output that the caller may read."""

        def look(job: Job, _: Scheduler | None) -> JobTasks:
            owned(caller, job)
            if job.sweep:
                members = f"jobs {job.members[0]} to {job.members[-1]}"
                raise InvalidRequestError(f"job {job.id} is a sweep; ask for {members}")
            if self._logs.expired(job):
                kept = format_seconds(self._logs.keep_s)
                raise NotFoundError(f"output is kept for {kept} after a job ends")
            return JobTasks.of(job)

        return self._lookup.read(job_id, look)

    def stream(self, run: Run, rank: int | None, attempt: int | None) -> OutputStream:
        return OutputStream(self._feeds, run, rank, attempt)
