"""What users can ask of the scheduler, whatever carries the request."""

import copy
import heapq
import time
from collections.abc import Iterator

from gangline import variables
from gangline.errors import NotFoundError, UnavailableError
from gangline.framework import fleet, intake
from gangline.framework.core.events import CancelRequested, CordonChanged, JobSubmitted
from gangline.framework.core.jobs import Job
from gangline.framework.logs import Cursor, Logs
from gangline.framework.presenting import present, reason
from gangline.framework.service import Service
from gangline.framework.store import Store
from gangline.spec import JobSpec
from gangline.views import ClusterView, Cordon, JobList, JobView, LogChunk, Why


class Desk:
    def __init__(self, service: Service, store: Store, logs: Logs) -> None:
        self._service, self._store, self._logs = service, store, logs
        self._core = service.core

    def submit(self, user: str, spec: JobSpec) -> JobView:
        if spec.inherited_env:
            kept = {k: v for k, v in spec.inherited_env.items() if variables.is_inherited(k)}
            spec = spec.model_copy(update={"inherited_env": None if spec.clean_env else kept})
        job = self._store.add_job(spec, lambda id: intake.new_job(id, spec, user, time.time()))
        self._service.post(JobSubmitted(job))
        return self.status(job.id)

    def status(self, job_id: int) -> JobView:
        return self._service.ask(lambda: present(self._job(job_id), self._core.why))

    def jobs(self, limit: int) -> JobList:
        """The oldest `limit` unfinished jobs and the newest `limit` finished ones, by id."""

        def unfinished() -> list[JobView]:
            jobs = self._core.jobs
            return [present(jobs[key], self._core.why) for key in heapq.nsmallest(limit, jobs)]

        views = {view.id: view for view in self._service.ask(unfinished)}
        views |= {job.id: present(job, self._core.why) for job in self._store.finished_jobs(limit)}
        return JobList(jobs=tuple(views[key] for key in sorted(views)))

    def why(self, job_id: int) -> Why:
        def explain() -> Why:
            job, why = self._job(job_id), self._core.why
            refusals = why.refusals(job) if job.state == "pending" else {}
            return Why(id=job.id, state=job.state, reason=reason(job, why), refusals=refusals)

        return self._service.ask(explain)

    def cancel(self, job_id: int) -> JobView:
        self._service.post(CancelRequested(job_id))
        view = self.status(job_id)
        if trouble := self._service.store_trouble:
            raise UnavailableError(f"{trouble}; the job will be cancelled once that is mended")
        return view

    def cluster(self) -> ClusterView:
        return self._service.ask(lambda: fleet.present_cluster(self._core))

    def cordon(self, user: str, target: str, device: str | None, reason: str | None) -> Cordon:
        host, device = self._service.ask(lambda: fleet.locate(self._core.cluster, target, device))
        cordon = Cordon(host=host, device=device, reason=reason or f"by {user}")
        self._store.save_cordon(cordon)
        self._service.post(CordonChanged(cordon))
        return cordon

    def uncordon(self, target: str, device: str | None) -> list[Cordon]:
        def matching() -> list[Cordon]:
            host, key = fleet.locate(self._core.cluster, target, device)
            cordons = self._core.cluster.all_cordons()
            return [each for each in cordons if each.host == host and key in (None, each.device)]

        for cordon in (lifted := self._service.ask(matching)):
            self._store.save_cordon(cordon, lifted=True)
            self._service.post(CordonChanged(cordon, lifted=True))
        return lifted

    def output(self, job_id: int, cursor: Cursor) -> tuple[bool, Iterator[LogChunk]]:
        """Whether the job has finished, and its output beyond the cursor."""
        job = self._service.ask(lambda: copy.deepcopy(self._job(job_id)))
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

    def _job(self, job_id: int) -> Job:
        if job := self._service.job(job_id):
            return job
        raise NotFoundError(f"there is no job {job_id}")
