"""Operations on jobs, for users and admins."""

import itertools
import math
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from gangline.errors import ForbiddenError, InvalidRequestError, NotFoundError, UnavailableError
from gangline.framework.core.events import (
    CancelRequested,
    JobChanged,
    RequeueRequested,
    RetryRequested,
)
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.gpu_history import Plot
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services.job_views import present, reason
from gangline.framework.services.limits import check_time_limit, within_limits
from gangline.framework.services.retry import retry_request
from gangline.framework.services.running_jobs import check_requeue, check_stacks
from gangline.framework.services.tokens import Caller, owns, require_admin
from gangline.framework.store import new_jobs
from gangline.framework.store.database import Store, Submission
from gangline.framework.store.job_filter import JobFilter
from gangline.protocol.api_types import JobList, JobStacks, JobView, State, Why
from gangline.spec import reserved_env
from gangline.spec.fields import FILLED_BY_CLIENTS
from gangline.spec.model import JobSpec
from gangline.units import parse_seconds


class JobService:
    def __init__(
        self,
        loop: SchedulerLoop,
        store: Store,
        logs: JobOutput,
        uploads: Uploads,
        limits: LimitsFile,
        max_queue: int,
    ) -> None:
        self._uploads = uploads
        self._loop, self._store, self._logs = loop, store, logs
        self._limits, self._max_queue = limits, max_queue

    def submit(self, caller: Caller, spec: JobSpec, key: str | None) -> Future[JobView]:
        """Queue a job. Repeating a `key` returns the job that was first submitted with it.

        This blocks only if the job has `after`, to check that those jobs exist.
        """
        self._logs.check_room(caller.user)
        if spec.after:
            self._loop.query(lambda _: [self._job(other).id for other in spec.after])
        if spec.upload or spec.upload_id:
            self._uploads.renew(caller.user, spec.upload_id or "")
        if spec.priority > 0:
            require_admin(caller, "raise a priority")
        spec = within_limits(spec, caller.user, self._limits.current())
        if spec.inherited_env:
            kept = {k: v for k, v in spec.inherited_env.items() if reserved_env.is_inherited(k)}
            spec = spec.model_copy(update={"inherited_env": None if spec.clean_env else kept})
        job = new_jobs.new_job(0, spec, caller.user, time.time())
        self._check_queue_limit(1 + len(job.members))
        submission = Submission(job, spec, key and f"{caller.user} {key}")
        return self._loop.submit(submission, partial(_present, caller))

    def status(self, caller: Caller, job_id: int, with_fields: bool = False) -> JobView:
        def look(core: Scheduler) -> tuple[JobView, bool]:
            job = self._job(job_id)
            return _present(caller, job, core), owns(caller, job)

        view, owned = self._loop.query(look)
        if not (with_fields and owned):
            return view
        fields = self._store.spec(job_id).model_dump(exclude_defaults=True)
        return replace(view, fields={k: v for k, v in fields.items() if k not in FILLED_BY_CLIENTS})

    def spec(self, caller: Caller, job_id: int) -> JobSpec:
        self._check_access(caller, job_id)
        return self._store.spec(job_id)

    def jobs(
        self,
        caller: Caller,
        limit: int,
        *,
        user: str | None,
        state: State | None,
        sweep: int | None,
        name: str | None,
        since: float | None,
    ) -> JobList:
        """The oldest `limit` unfinished jobs and the newest `limit` finished ones, sorted by id."""
        wanted = JobFilter(
            user=user,
            state=state,
            name_contains=name,
            submitted_since=since,
            searched_by=None if caller.admin else caller.user,
        )
        if sweep is not None:
            end = self._loop.query(lambda _: self._job(sweep).members.stop)
            wanted = replace(wanted, ids=range(sweep, end))

        def unfinished(core: Scheduler) -> list[JobView]:
            jobs = itertools.islice(filter(wanted.admits, core.unfinished_jobs()), limit)
            return [_present(caller, job, core) for job in jobs]

        views = {view.id: view for view in self._loop.query(unfinished)}
        finished = self._store.finished_jobs(limit, wanted)
        views |= {job.id: _present(caller, job, None) for job in finished}
        return JobList(jobs=tuple(views[key] for key in sorted(views)))

    def update(
        self, caller: Caller, job_id: int, priority: int | None, time_limit: str | None
    ) -> JobView:
        limit_s = parse_seconds(time_limit) if time_limit else None
        if limit_s and not caller.admin:
            check_time_limit(limit_s, self._limits.current())

        def change(core: Scheduler) -> JobChanged:
            job = self._own_job(caller, job_id)
            if job.finished:
                raise InvalidRequestError(f"job {job_id} has already ended")
            for each in filter(None, map(core.unfinished_job, (job.id, *job.members))):
                if priority is not None and priority > each.priority:
                    require_admin(caller, "raise a priority")
                launched = each.state != "pending" and not each.sweep
                if launched and (limit_s or 0) > (each.demand.time_limit_s or math.inf):
                    # Other jobs were scheduled on the assumption that it ends by its limit.
                    require_admin(caller, "extend a running job")
            return JobChanged(job_id, priority, limit_s)

        self._loop.command(change)
        return self._once_saved(caller, job_id)

    def why(self, job_id: int) -> Why:
        def explain(core: Scheduler) -> Why:
            job = self._job(job_id)
            refusals = core.refusals(job) if job.state == "pending" else {}
            return Why(id=job.id, state=job.state, reason=reason(job, core), refusals=refusals)

        return self._loop.query(explain)

    def cancel(self, caller: Caller, job_id: int, force: bool = False) -> JobView:
        self._check_access(caller, job_id)
        self._loop.post(CancelRequested(job_id, force))
        return self._once_saved(caller, job_id)

    def requeue(self, caller: Caller, job_id: int) -> JobView:
        def request(core: Scheduler) -> RequeueRequested:
            check_requeue(self._own_job(caller, job_id), core)
            return RequeueRequested(job_id, by=caller.user)

        self._loop.command(request)
        return self._once_saved(caller, job_id)

    def retry(self, caller: Caller, job_id: int) -> JobView:
        user = self._check_access(caller, job_id)
        self._logs.check_room(user)
        if upload_id := self._store.spec(job_id).upload_id:
            self._uploads.renew(user, upload_id)
        limits = self._limits.current()

        def request(_: Scheduler) -> RetryRequested:
            event = retry_request(self._own_job(caller, job_id), self._job)
            gangs = event.members or [event.job]
            self._check_queue_limit(len(gangs))
            if not caller.admin:  # A retry must meet the same limits as a new job.
                check_time_limit(max(j.demand.time_limit_s or math.inf for j in gangs), limits)
            return replace(event, drop_raised_priority=not caller.admin)

        self._loop.command(request)
        return self._once_saved(caller, job_id)

    def cancel_matching(
        self, caller: Caller, user: str | None, state: State | None, force: bool = False
    ) -> list[int]:
        if user not in (None, caller.user):
            require_admin(caller, "cancel another user's jobs")
        wanted = JobFilter(user=user or caller.user, state=state)
        ids = self._loop.query(
            lambda core: [
                job.id
                for job in filter(wanted.admits, core.unfinished_jobs())
                # With a state filter, skip a sweep itself: each member is matched by its own state.
                if not (state and job.sweep)
            ]
        )
        # Cancel the newest first, so that cancelling a job does not let a later one in the list
        # start.
        for job_id in reversed(ids):
            self._loop.post(CancelRequested(job_id, force))
        if ids:
            self._loop.confirm_saved()
        return ids

    def gpu_use(self, job_id: int) -> list[Plot]:
        return self._loop.query(lambda _: self._loop.gpu_history.of(job_id))

    def stacks(self, caller: Caller, job_id: int) -> JobStacks:
        def check(_: Scheduler) -> int:
            check_stacks(self._job_to_enter(caller, job_id, "take its stacks"))
            return job_id

        return self._loop.take_stacks(check)

    def _check_queue_limit(self, jobs: int) -> None:
        if self._loop.unfinished_count + jobs > self._max_queue:
            raise UnavailableError(f"the queue is at its limit of {self._max_queue} jobs")

    def _once_saved(self, caller: Caller, job_id: int) -> JobView:
        self._loop.confirm_saved()
        return self.status(caller, job_id)

    def _check_access(self, caller: Caller, job_id: int) -> str:
        """Return the job's user. Raises unless the caller is that user or an admin."""
        return self._loop.query(lambda _: self._own_job(caller, job_id).user)

    def _own_job(self, caller: Caller, job_id: int) -> Job:
        job = self._job(job_id)
        if not owns(caller, job):
            raise ForbiddenError(f"job {job_id} belongs to {job.user}")
        return job

    def _job_to_enter(self, caller: Caller, job_id: int, what: str) -> Job:
        """Only a job's user may reach into its processes. An admin could otherwise act as them."""
        if (job := self._job(job_id)).user != caller.user:
            raise ForbiddenError(
                f"job {job_id} belongs to {job.user}, and only that user can {what}"
            )
        return job

    def _job(self, job_id: int) -> Job:
        if job := self._loop.job(job_id):
            return job
        raise NotFoundError(f"there is no job {job_id}")


def _present(caller: Caller, job: Job, core: Scheduler | None) -> JobView:
    return present(job, core, with_output=owns(caller, job))
