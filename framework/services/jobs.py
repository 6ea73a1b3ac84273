"""What users can ask about jobs, whatever carries the request."""

import copy
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from gangline.errors import ForbiddenError, InvalidRequestError, NotFoundError, UnavailableError
from gangline.framework.backends.base import Backend
from gangline.framework.core.events import CancelRequested, JobChanged, RetryRequested
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.job_output import Cursor, JobOutput
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services.exec import ExecSession
from gangline.framework.services.job_views import present, reason
from gangline.framework.services.limits import check_time_limit, within_limits
from gangline.framework.services.tokens import Caller, owns, require_admin
from gangline.framework.store import new_jobs
from gangline.framework.store.database import Store, Submission
from gangline.framework.store.job_filter import JobFilter
from gangline.protocol.api_types import JobList, JobView, LogChunk, State, Why
from gangline.spec import reserved_env
from gangline.spec.fields import FILLED_BY_CLIENTS
from gangline.spec.model import JobSpec
from gangline.units import format_seconds, parse_seconds


class JobService:
    def __init__(
        self,
        loop: SchedulerLoop,
        store: Store,
        backend: Backend,
        logs: JobOutput,
        uploads: Uploads,
        limits: LimitsFile,
        max_queue: int,
    ) -> None:
        self._backend, self._uploads = backend, uploads
        self._loop, self._store, self._logs = loop, store, logs
        self._core = loop.core
        self._limits, self._max_queue = limits, max_queue

    def submit(self, caller: Caller, spec: JobSpec, key: str | None) -> Future[JobView]:
        """A second submit with one key gives the first's job. Blocks only to check `after`."""
        if spec.after:
            self._loop.query(lambda: list(map(self._job, spec.after)))
        if spec.upload or spec.upload_id:
            self._uploads.renew(caller.user, spec.upload_id or "")
        if spec.priority > 0:
            require_admin(caller, "raise a priority")
        spec = within_limits(spec, caller.user, self._limits.current())
        if spec.inherited_env:
            kept = {k: v for k, v in spec.inherited_env.items() if reserved_env.is_inherited(k)}
            spec = spec.model_copy(update={"inherited_env": None if spec.clean_env else kept})
        job = new_jobs.new_job(0, spec, caller.user, time.time())
        self._check_room(1 + len(job.members))
        submission = Submission(job, spec, key and f"{caller.user} {key}")
        return self._loop.submit(submission, partial(self._present, caller))

    def status(self, caller: Caller, job_id: int, with_fields: bool = False) -> JobView:
        def look() -> tuple[JobView, bool]:
            job = self._job(job_id)
            return self._present(caller, job), owns(caller, job)

        view, owned = self._loop.query(look)
        if not (with_fields and owned):
            return view
        fields = self._store.spec(job_id).model_dump(exclude_defaults=True)
        return replace(view, fields={k: v for k, v in fields.items() if k not in FILLED_BY_CLIENTS})

    def spec(self, caller: Caller, job_id: int) -> JobSpec:
        self._loop.query(lambda: self._own_job(caller, job_id))
        return self._store.spec(job_id)

    def jobs(self, caller: Caller, limit: int, wanted: JobFilter, sweep: int | None) -> JobList:
        """The first `limit` unfinished jobs to arrive and the newest `limit` finished, by id."""
        if sweep is not None:
            end = self._loop.query(lambda: self._job(sweep).members.stop)
            wanted = replace(wanted, ids=range(sweep, end))

        def unfinished() -> list[JobView]:
            jobs = itertools.islice(self._unfinished(wanted), limit)
            return [self._present(caller, job) for job in jobs]

        views = {view.id: view for view in self._loop.query(unfinished)}
        finished = self._store.finished_jobs(limit, wanted)
        views |= {job.id: self._present(caller, job) for job in finished}
        return JobList(jobs=tuple(views[key] for key in sorted(views)))

    def update(
        self, caller: Caller, job_id: int, priority: int | None, time_limit: str | None
    ) -> JobView:
        limit_s = parse_seconds(time_limit) if time_limit else None
        if limit_s and not caller.admin:
            check_time_limit(limit_s, self._limits.current())

        def change() -> JobChanged:
            job = self._own_job(caller, job_id)
            if job.finished:
                raise InvalidRequestError(f"job {job_id} has already ended")
            for each in filter(None, map(self._core.jobs.get, (job.id, *job.members))):
                if priority is not None and priority > each.priority:
                    require_admin(caller, "raise a priority")
                launched = each.state != "pending" and not each.sweep
                if launched and (limit_s or 0) > (each.demand.time_limit_s or math.inf):
                    require_admin(caller, "extend a running job")  # Others were planned around it.
            return JobChanged(job_id, priority, limit_s)

        self._loop.command(change)
        return self._once_saved(caller, job_id)

    def why(self, job_id: int) -> Why:
        def explain() -> Why:
            job, why = self._job(job_id), self._core.why
            refusals = why.refusals(job) if job.state == "pending" else {}
            return Why(id=job.id, state=job.state, reason=reason(job, why), refusals=refusals)

        return self._loop.query(explain)

    def cancel(self, caller: Caller, job_id: int) -> JobView:
        self._loop.query(lambda: self._own_job(caller, job_id))
        self._loop.post(CancelRequested(job_id))
        return self._once_saved(caller, job_id)

    def retry(self, caller: Caller, job_id: int) -> JobView:
        job = self._loop.query(lambda: self._own_job(caller, job_id))
        if upload_id := self._store.spec(job.id).upload_id:
            self._uploads.renew(job.user, upload_id)
        limits = self._limits.current()

        def request() -> RetryRequested:
            asked = self._retry_request(self._own_job(caller, job_id))
            gangs = asked.members or [asked.job]
            self._check_room(len(gangs))
            if not caller.admin:  # It is admitted as a new job would be.
                check_time_limit(max(j.demand.time_limit_s or math.inf for j in gangs), limits)
                for each in gangs:
                    each.priority = min(each.priority, 0)
            return asked

        self._loop.command(request)
        return self._once_saved(caller, job_id)

    def cancel_matching(self, caller: Caller, user: str | None, state: State | None) -> list[int]:
        if user not in (None, caller.user):
            require_admin(caller, "cancel another user's jobs")
        ids = self._loop.query(
            lambda: [
                job.id
                for job in self._unfinished(JobFilter(user=user or caller.user, state=state))
                if not (state and job.sweep)  # Its members are judged by their own states.
            ]
        )
        for job_id in reversed(ids):  # from the back, so that none starts on the way
            self._loop.post(CancelRequested(job_id))
        if ids:
            self._once_saved(caller, ids[0])
        return ids

    def output(
        self,
        caller: Caller,
        job_id: int,
        cursor: Cursor,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> tuple[bool, Iterator[LogChunk]]:
        """Whether the job has finished, and its output beyond the cursor.

        With `tail`, the cursor first moves to that many lines before the end of each rank's.
        """
        job = self._loop.query(lambda: copy.deepcopy(self._own_job(caller, job_id)))
        if job.sweep:
            first, last = job.members[0], job.members[-1]
            raise InvalidRequestError(f"job {job.id} is a sweep; ask for jobs {first} to {last}")
        if self._logs.expired(job):
            raise NotFoundError(
                f"output is kept for {format_seconds(self._logs.keep_s)} after a job ends"
            )
        attempts = [each for each in job.attempts if attempt in (None, each.number)]
        return job.finished, self._logs.chunks(job.id, attempts, cursor, tail)

    def visit(self, caller: Caller, job_id: int, rank: int, command: Sequence[str]) -> ExecSession:
        """Not even for admins, who could otherwise act as any user that has a job running."""

        def begin() -> ExecSession:
            if (job := self._job(job_id)).user != caller.user:
                raise ForbiddenError(f"job {job_id} belongs to {job.user}, who alone can enter it")
            return ExecSession(self._loop, self._backend, job, rank, command)

        return self._loop.query(begin)

    def _check_room(self, jobs: int) -> None:
        if len(self._core.jobs) + jobs > self._max_queue:
            raise UnavailableError(f"the queue is at its limit of {self._max_queue} jobs")

    def _retry_request(self, job: Job) -> RetryRequested:
        members = []
        if job.sweep:  # A member that was cancelled by itself was not wanted.
            again = ("failed", "cancelled") if job.state == "cancelled" else ("failed",)
            members = [member for member in map(self._job, job.members) if member.state in again]
            if not members:
                raise InvalidRequestError(f"no member of sweep {job.id} has failed")
        elif job.state not in ("failed", "cancelled"):
            now = "has succeeded" if job.finished else f"is {job.state}"
            raise InvalidRequestError(f"job {job.id} {now}; only a failure can be retried")
        elif job.member_of:
            job, members = self._job(job.member_of), [job]
        if job.cancelling and not job.finished:
            raise InvalidRequestError(f"sweep {job.id} is being cancelled; wait for it first")
        ended = self._loop.ended_before(job)
        for other, state in ended.items():
            if state != "succeeded":
                raise InvalidRequestError(f"job {job.id} comes after job {other}; retry that first")
        return RetryRequested(job, members, ended)

    def _unfinished(self, wanted: JobFilter) -> Iterator[Job]:
        return filter(wanted.admits, self._core.jobs.values())

    def _once_saved(self, caller: Caller, job_id: int) -> JobView:
        view = self.status(caller, job_id)
        if trouble := self._loop.store_trouble:
            raise UnavailableError(f"{trouble}; this takes effect once that is mended")
        return view

    def _present(self, caller: Caller, job: Job) -> JobView:
        return present(job, self._core.why, with_output=owns(caller, job))

    def _own_job(self, caller: Caller, job_id: int) -> Job:
        job = self._job(job_id)
        if not owns(caller, job):
            raise ForbiddenError(f"job {job_id} belongs to {job.user}")
        return job

    def _job(self, job_id: int) -> Job:
        if job := self._loop.job(job_id):
            return job
        raise NotFoundError(f"there is no job {job_id}")
