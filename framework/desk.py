"""What users can ask of the scheduler, whatever carries the request."""

import copy
import itertools
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial

from gangline import variables
from gangline.errors import ForbiddenError, InvalidRequestError, NotFoundError, UnavailableError
from gangline.framework import fleet, intake
from gangline.framework.core.events import CancelRequested, CordonChanged, JobChanged
from gangline.framework.core.jobs import Job
from gangline.framework.limits_file import LimitsFile
from gangline.framework.logs import Cursor, Logs
from gangline.framework.presenting import present, reason
from gangline.framework.service import Service
from gangline.framework.store import Store, Submission
from gangline.framework.tokens import Caller, owns, require_admin
from gangline.spec import JobSpec
from gangline.units import format_seconds, parse_seconds
from gangline.views import ClusterView, Cordon, JobList, JobView, LogChunk, State, Stray, Usage, Why


class Desk:
    def __init__(
        self, service: Service, store: Store, logs: Logs, limits: LimitsFile, max_queue: int
    ) -> None:
        self._service, self._store, self._logs = service, store, logs
        self._core = service.core
        self._limits, self._max_queue = limits, max_queue

    def submit(self, caller: Caller, spec: JobSpec, key: str | None) -> Future[JobView]:
        """Does not block. A second submit with one key gives the first's job."""
        if spec.priority > 0:
            require_admin(caller, "raise a priority")
        spec = intake.within_limits(spec, caller.user, self._limits.current())
        if spec.inherited_env:
            kept = {k: v for k, v in spec.inherited_env.items() if variables.is_inherited(k)}
            spec = spec.model_copy(update={"inherited_env": None if spec.clean_env else kept})
        if len(self._core.jobs) >= self._max_queue:
            raise UnavailableError(f"the queue is at its limit of {self._max_queue} jobs")
        job = intake.new_job(0, spec, caller.user, time.time())
        submission = Submission(job, spec, key and f"{caller.user} {key}")
        return self._service.submit(submission, partial(self._present, caller))

    def status(self, caller: Caller, job_id: int) -> JobView:
        return self._service.ask(lambda: self._present(caller, self._job(job_id)))

    def spec(self, caller: Caller, job_id: int) -> JobSpec:
        self._service.ask(lambda: self._own_job(caller, job_id))
        return self._store.spec(job_id)

    def jobs(self, caller: Caller, limit: int, user: str | None, state: State | None) -> JobList:
        """The oldest `limit` unfinished jobs and the newest `limit` finished ones, by id."""

        def unfinished() -> list[JobView]:
            jobs = itertools.islice(self._unfinished(user, state), limit)
            return [self._present(caller, job) for job in jobs]

        views = {view.id: view for view in self._service.ask(unfinished)}
        finished = self._store.finished_jobs(limit, user, state)
        views |= {job.id: self._present(caller, job) for job in finished}
        return JobList(jobs=tuple(views[key] for key in sorted(views)))

    def update(
        self, caller: Caller, job_id: int, priority: int | None, time_limit: str | None
    ) -> JobView:
        job = self._service.ask(lambda: copy.copy(self._own_job(caller, job_id)))
        if job.finished:
            raise InvalidRequestError(f"job {job_id} has already ended")
        if priority is not None and priority > job.priority:
            require_admin(caller, "raise a priority")
        limit_s = parse_seconds(time_limit) if time_limit else None
        if limit_s and not caller.admin:
            intake.check_time_limit(limit_s, self._limits.current())
            if job.state != "pending" and limit_s > (job.demand.time_limit_s or math.inf):
                require_admin(caller, "extend a running job")  # Others were planned around it.
        self._service.post(JobChanged(job_id, priority, limit_s))
        return self._once_saved(caller, job_id)

    def usage(self) -> list[Usage]:
        limits, now = self._limits.current(), time.time()

        def tally() -> list[Usage]:
            recent = {user: each.recent(now) for user, each in self._core.accounts.users.items()}
            return [
                Usage(
                    user=user,
                    gpus=self._core.accounts.users[user].gpus,
                    gpu_limit=limits.users.get(user, limits.gpus_per_user),
                    recent_gpu_hours=recent[user] / 3600,
                    share=recent[user] / (sum(recent.values()) or 1),
                )
                for user in sorted(recent)
            ]

        return self._service.ask(tally)

    def why(self, job_id: int) -> Why:
        def explain() -> Why:
            job, why = self._job(job_id), self._core.why
            refusals = why.refusals(job) if job.state == "pending" else {}
            return Why(id=job.id, state=job.state, reason=reason(job, why), refusals=refusals)

        return self._service.ask(explain)

    def cancel(self, caller: Caller, job_id: int) -> JobView:
        self._service.ask(lambda: self._own_job(caller, job_id))
        self._service.post(CancelRequested(job_id))
        return self._once_saved(caller, job_id)

    def cancel_matching(self, caller: Caller, user: str | None, state: State | None) -> list[int]:
        if user not in (None, caller.user):
            require_admin(caller, "cancel another user's jobs")
        ids = self._service.ask(
            lambda: [j.id for j in self._unfinished(user or caller.user, state)]
        )
        for job_id in reversed(ids):  # from the back, so that none starts on the way
            self._service.post(CancelRequested(job_id))
        if ids:
            self._once_saved(caller, ids[0])
        return ids

    def cluster(self) -> ClusterView:
        return self._service.ask(lambda: fleet.present_cluster(self._core))

    def strays(self, caller: Caller) -> list[Stray]:
        require_admin(caller, "see stray tasks")

        def find() -> list[Stray]:
            hosts = self._core.cluster.hosts
            return [
                Stray(task=task, host=hosts[host].name if host in hosts else host)
                for task, host in self._core.strays.items()
                if task in self._service.unknown_tasks
            ]

        return self._service.ask(find)

    def kill_stray(self, caller: Caller, task: str) -> Stray:
        for stray in self.strays(caller):
            if stray.task == task:
                self._service.ask(lambda: self._service.kill(task))
                return stray
        raise NotFoundError(f"there is no stray task {task}")

    def cordon(self, caller: Caller, target: str, device: str | None, reason: str | None) -> Cordon:
        require_admin(caller, "cordon")
        host, device = self._service.ask(lambda: fleet.locate(self._core.cluster, target, device))
        cordon = Cordon(host=host, device=device, reason=reason or f"by {caller.user}")
        self._store.save_cordon(cordon)
        self._service.post(CordonChanged(cordon))
        return cordon

    def uncordon(self, caller: Caller, target: str, device: str | None) -> list[Cordon]:
        require_admin(caller, "uncordon")

        def matching() -> list[Cordon]:
            host, key = fleet.locate(self._core.cluster, target, device)
            cordons = self._core.cluster.all_cordons()
            return [each for each in cordons if each.host == host and key in (None, each.device)]

        for cordon in (lifted := self._service.ask(matching)):
            self._store.save_cordon(cordon, lifted=True)
            self._service.post(CordonChanged(cordon, lifted=True))
        return lifted

    def output(
        self, caller: Caller, job_id: int, cursor: Cursor
    ) -> tuple[bool, Iterator[LogChunk]]:
        """Whether the job has finished, and its output beyond the cursor."""
        job = self._service.ask(lambda: copy.deepcopy(self._own_job(caller, job_id)))
        if self._logs.expired(job):
            raise NotFoundError(
                f"output is kept for {format_seconds(self._logs.keep_s)} after a job ends"
            )
        return job.finished, self._chunks(job, cursor)

    def _chunks(self, job: Job, cursor: Cursor) -> Iterator[LogChunk]:
        for attempt in job.attempts:
            for task in attempt.tasks:
                try:
                    self._logs.refresh(job.id, task)
                except OSError as error:
                    problem = f"output from {task.hostname} may be missing: {error}"
                    yield LogChunk(attempt=attempt.number, problem=problem)
                yield from self._logs.read(job.id, attempt.number, task, cursor)

    def _unfinished(self, user: str | None, state: State | None) -> Iterator[Job]:
        jobs = self._core.jobs.values()
        return (job for job in jobs if user in (None, job.user) and state in (None, job.state))

    def _once_saved(self, caller: Caller, job_id: int) -> JobView:
        view = self.status(caller, job_id)
        if trouble := self._service.store_trouble:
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
        if job := self._service.job(job_id):
            return job
        raise NotFoundError(f"there is no job {job_id}")
