"""Operations on jobs, for users and admins."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from gangline.errors import GanglineError, InvalidRequestError
from gangline.framework.core.events import (
    CancelRequested,
    JobChanged,
    RequeueRequested,
    RetryRequested,
)
from gangline.framework.core.explain.forecast import ExpectedStart
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.gpu_history import Plot
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services import job_views
from gangline.framework.services.images import with_pinned_image
from gangline.framework.services.job_listing import JobListing, unfinished_candidates
from gangline.framework.services.job_lookup import JobLookup, enterable, owned
from gangline.framework.services.job_views import present
from gangline.framework.services.limits import check_time_limit, within_limits
from gangline.framework.services.retry import jobs_involved, retry_request, stored_or_pruned
from gangline.framework.services.running_jobs import check_requeue, check_stacks
from gangline.framework.services.secrets import check_secrets
from gangline.framework.services.tokens import Caller, is_owner_or_admin, require_admin
from gangline.framework.store import new_jobs, secrets
from gangline.framework.store.database import Store, Submission
from gangline.framework.store.job_filter import JobFilter
from gangline.protocol.api_types import JobStacks, JobView, State, Why
from gangline.spec import reserved_env
from gangline.spec.fields import FILLED_BY_CLIENTS
from gangline.spec.model import ImageLogin, JobSpec
from gangline.units import parse_seconds

_CANCELLED_AT_ONCE = 100
_FIELDS_NOT_SHOWN = set(FILLED_BY_CLIENTS) - {"image_digest"}


@dataclass(frozen=True)
class GpuUse:
    plots: list[Plot]
    silent_hosts: dict[str, str]


class JobService:
    """Its methods block, and any number of threads may call them."""

    def __init__(
        self,
        loop: SchedulerLoop,
        store: Store,
        logs: JobOutput,
        uploads: Uploads,
        limits: LimitsFile,
    ) -> None:
        self._loop, self._store, self._lookup = loop, store, JobLookup(loop, store)
        self._logs, self._uploads, self._limits = logs, uploads, limits
        self._listing = JobListing(loop, store)

    def submit(self, caller: Caller, spec: JobSpec, key: str | None) -> JobView:
        """Queue a job. Repeating a `key` returns the job that was first submitted with it."""
        key = key and f"{caller.user} {key}"
        try:
            job_id = self._queue(caller, spec, key)
        except GanglineError:
            # The first submit may be the very one that used up a bound.
            if not (key and (earlier := self._store.job_submitted_with(key))):
                raise
            job_id = earlier.id
        return self.status(caller, job_id)

    def status(self, caller: Caller, job_id: int, with_fields: bool = False) -> JobView:
        def look(job: Job, core: Scheduler | None) -> tuple[JobView, bool]:
            return present(job, core, is_owner_or_admin(caller, job)), is_owner_or_admin(
                caller, job
            )

        view, sees_private = self._lookup.read(job_id, look)
        if not (with_fields and sees_private):
            return view
        fields = self._store.spec(job_id).model_dump(exclude_defaults=True)
        return replace(view, fields={k: v for k, v in fields.items() if k not in _FIELDS_NOT_SHOWN})

    def spec(self, caller: Caller, job_id: int) -> JobSpec:
        self._lookup.check_access(caller, job_id)
        return self._store.spec(job_id)

    def list_as_json(
        self,
        caller: Caller,
        limit: int,
        *,
        user: str | None,
        state: State | None,
        sweep: int | None,
        name: str | None,
        since: float | None,
    ) -> bytes:
        wanted = JobFilter(
            user=user,
            state=state,
            name_contains=name,
            submitted_since=since,
            searched_by=None if caller.admin else caller.user,
        )
        if sweep is not None:
            end = self._lookup.read(sweep, lambda job, _: job.members.stop)
            wanted = replace(wanted, ids=range(sweep, end))
        return self._listing.as_json(caller, limit, wanted)

    def why(self, caller: Caller, job_id: int) -> Why:
        def refusals(core: Scheduler) -> Iterator[tuple[str, str] | None]:
            if job := core.unfinished_job(job_id):
                yield from core.refusals(job)

        def expected_start(core: Scheduler) -> ExpectedStart | None:
            job = core.unfinished_job(job_id)
            return core.expected_start(job) if job else None

        view = self.status(caller, job_id)
        answer = Why(id=job_id, state=view.state, reason=view.reason)
        if view.state != "pending":
            return answer
        answer = replace(answer, refusals=dict(self._loop.query_in_slices(refusals)))
        return job_views.with_expected_start(answer, self._loop.query(expected_start))

    def update(
        self, caller: Caller, job_id: int, priority: int | None, time_limit: str | None
    ) -> JobView:
        limit_s = parse_seconds(time_limit) if time_limit else None
        if limit_s and not caller.admin:
            check_time_limit(limit_s, self._limits.reload())

        def changes(core: Scheduler) -> Iterator[JobChanged]:
            if not (job := core.unfinished_job(job_id)):
                raise InvalidRequestError(f"job {job_id} has already ended")
            for each in filter(None, map(core.unfinished_job, (job.id, *job.members))):
                if priority is not None and priority > each.priority:
                    require_admin(caller, "raise a priority")
                launched = each.state != "pending" and not each.sweep
                if launched and (limit_s or 0) > (each.demand.time_limit_s or math.inf):
                    # Other jobs were scheduled on the assumption that it ends by its limit.
                    require_admin(caller, "extend a running job")
                yield JobChanged(each.id, priority, limit_s)

        self._lookup.check_access(caller, job_id)
        # Check every member first, so that a refusal changes none of them.
        self._loop.query_in_slices(changes)
        self._loop.command_in_slices(changes)
        return self._once_saved(caller, job_id)

    def cancel(self, caller: Caller, job_id: int, force: bool = False) -> JobView:
        self._lookup.check_access(caller, job_id)
        self._loop.command_in_slices(lambda core: _cancel_requests(core, job_id, force))
        return self._once_saved(caller, job_id)

    def requeue(self, caller: Caller, job_id: int) -> JobView:
        def request(job: Job, core: Scheduler) -> RequeueRequested:
            check_requeue(owned(caller, job), core)
            return RequeueRequested(job_id, by=caller.user)

        self._loop.command(self._lookup.for_command(job_id, request))
        return self._once_saved(caller, job_id)

    def retry(
        self,
        caller: Caller,
        job_id: int,
        secret_values: Mapping[str, str],
        login: ImageLogin | None,
    ) -> JobView:
        def request(stored: Mapping[int, Job]) -> RetryRequested:
            def find(key: int) -> Job:
                return self._loop.job_in_memory(key) or stored_or_pruned(stored, key, job_id)

            event = retry_request(find(job_id), find)
            gangs = event.members or [event.job]
            self._loop.check_queue_bounds(user, len(event.members) + event.job.finished)
            if not caller.admin:  # A retry must meet the same limits as a new job.
                check_time_limit(max(j.demand.time_limit_s or math.inf for j in gangs), limits)
            if renewed := secrets.to_store(secret_values, login if spec.image else None):
                self._loop.save_secrets(event.job.id, renewed)
            return replace(event, drop_raised_priority=not caller.admin)

        user, spec = self._lookup.check_access(caller, job_id), self._store.spec(job_id)
        check_secrets(caller, user, spec, secret_values, login)
        self._logs.check_room(user)
        if spec.upload_id:
            self._uploads.renew(user, spec.upload_id)
        limits = self._limits.reload()
        with self._store.keeping([job_id, *spec.after]):
            self._loop.command_with_store(partial(jobs_involved, self._store, job_id), request)
            return self._once_saved(caller, job_id)

    def cancel_matching(
        self, caller: Caller, user: str | None, state: State | None, force: bool = False
    ) -> list[int]:
        if user not in (None, caller.user):
            require_admin(caller, "cancel another user's jobs")
        wanted = JobFilter(user=user or caller.user, state=state)

        def matching(core: Scheduler) -> Iterator[int | None]:
            for job in unfinished_candidates(core, wanted):
                # With a state filter, skip a sweep itself: each member is matched by its own state.
                yield job.id if wanted.admits(job) and not (state and job.sweep) else None

        if ids := self._loop.query_in_slices(matching):
            # Cancel the newest first, so that no later one in the list can start meanwhile.
            self._loop.command_in_slices(
                lambda core: (
                    request
                    for job_id in reversed(ids)
                    for request in _cancel_requests(core, job_id, force)
                )
            )
            self._loop.confirm_saved()
        return ids

    def gpu_use(self, job_id: int) -> GpuUse:
        return GpuUse(
            self._loop.query_in_slices(lambda _: self._loop.gpu_history.of(job_id)),
            self._lookup.read(job_id, lambda job, _: job_views.silent_hosts(job, time.time())),
        )

    def stacks(self, caller: Caller, job_id: int) -> JobStacks:
        def check(job: Job, _: Scheduler) -> int:
            check_stacks(enterable(caller, job, "take its stacks"))
            return job_id

        return self._loop.take_stacks(self._lookup.for_command(job_id, check))

    def _queue(self, caller: Caller, spec: JobSpec, key: str | None) -> int:
        check_secrets(caller, caller.user, spec, spec.secret_values, spec.image_login)
        self._logs.check_room(caller.user)
        if spec.upload or spec.upload_id:
            self._uploads.renew(caller.user, spec.upload_id or "")
        if spec.priority > 0:
            require_admin(caller, "raise a priority")
        spec = with_pinned_image(within_limits(spec, caller.user, self._limits.reload()))
        if spec.inherited_env:
            kept = {
                name: value
                for name, value in spec.inherited_env.items()
                if reserved_env.is_inherited(name) and name not in spec.secret_values
            }
            spec = spec.model_copy(update={"inherited_env": None if spec.clean_env else kept})
        job = new_jobs.new_job(0, spec, caller.user, time.time())
        if not job.after:
            return self._loop.submit(Submission(job, spec, key))
        with self._store.keeping(job.after):
            if missing := set(job.after) - self._store.owners(job.after).keys():
                raise self._store.not_found(min(missing))
            return self._loop.submit(Submission(job, spec, key))

    def _once_saved(self, caller: Caller, job_id: int) -> JobView:
        self._loop.confirm_saved()
        return self.status(caller, job_id)


def _cancel_requests(core: Scheduler, job_id: int, force: bool) -> Iterator[CancelRequested]:
    """Cancel most of a large sweep member by member, newest first, so that no event takes long."""
    job = core.unfinished_job(job_id)
    members = list(filter(core.unfinished_job, job.members if job else ()))
    for member in reversed(members[_CANCELLED_AT_ONCE:]):
        yield CancelRequested(member, force)
    yield CancelRequested(job_id, force)
