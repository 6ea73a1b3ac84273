"""`gangline clean`: free the room that finished jobs take on the server."""

import math
import time
from collections.abc import Sequence

from gangline.errors import InvalidRequestError
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.output.task_output import outputs_of
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services.job_lookup import JobLookup, owned
from gangline.framework.services.tokens import Caller, require_admin
from gangline.framework.store.database import Store
from gangline.protocol.api_types import Cleaned

_BATCH = 200


class CleaningService:
    def __init__(self, lookup: JobLookup, store: Store, logs: JobOutput, uploads: Uploads) -> None:
        self._lookup, self._store, self._logs, self._uploads = lookup, store, logs, uploads

    def clean_jobs(self, caller: Caller, job_ids: Sequence[int]) -> Cleaned:
        """Delete these jobs' output, or nothing if any of them is refused."""

        def gangs(job: Job, _: Scheduler | None) -> Sequence[int]:
            if not owned(caller, job).finished:
                raise InvalidRequestError(f"job {job.id} has not ended; cancel it or wait for it")
            return job.members or [job.id]

        ids = {each for job_id in set(job_ids) for each in self._lookup.read(job_id, gangs)}
        jobs, output_bytes = self._delete(caller, sorted(ids), math.inf)
        return Cleaned(jobs=jobs, output_bytes=output_bytes)

    def clean_older(self, caller: Caller, user: str | None, age_s: float) -> Cleaned:
        """Delete the output and uploads of a user's jobs that ended at least that long ago."""
        user, ended_before = user or caller.user, time.time() - age_s
        if user != caller.user:
            require_admin(caller, "clean another user's jobs")
        jobs, output_bytes = self._delete(caller, self._logs.jobs_of(user), ended_before)
        uploads_bytes = self._uploads.release(user, ended_before)
        return Cleaned(jobs=jobs, output_bytes=output_bytes, uploads_bytes=uploads_bytes)

    def _delete(self, caller: Caller, ids: Sequence[int], ended_before: float) -> tuple[int, int]:
        """Returns the numbers of jobs and of bytes."""
        sizes = [
            self._logs.delete(job.id, outputs_of(job), by=caller.user)
            for start in range(0, len(ids), _BATCH)
            for job in self._store.jobs(ids[start : start + _BATCH])
            if job.ended_at is not None and job.ended_at < ended_before
        ]
        return len(sizes), sum(sizes)
