"""Take an attempt from its launch, through the all-or-none barrier and its stop, to its result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from gangline.framework.core.actions import Reconcile, StartRanks, TellTimeLimit
from gangline.framework.core.context import Context
from gangline.framework.core.events import ALIVE, TaskUpdated
from gangline.framework.core.health.gpu_faults import GpuFaults
from gangline.framework.core.lifecycle.admission import Admission
from gangline.framework.core.lifecycle.deadlines import Deadlines
from gangline.framework.core.lifecycle.results import Results
from gangline.framework.core.lifecycle.retry_policy import blame
from gangline.framework.core.lifecycle.stops import Stops
from gangline.framework.core.lifecycle.warm_executors import WarmExecutors
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.backoff import backoff_s
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Attempt, Job, Task
from gangline.protocol.executor_messages import FINAL_PHASES, DeviceUse, Failure
from gangline.units import format_seconds

_REPEAT_S = 1  # Framework messages and kills can be lost.
_REPEAT_TIME_LIMIT_S = 30
_RECONCILE_S = 5
_AVOID_S, _LONGEST_AVOID_S = 2, 600
_GIVEN_UP = Failure(fault="cluster", message="its task did not stop, and was given up")


class Attempts:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        admission: Admission,
        accounts: Accounts,
        executors: WarmExecutors,
        deadlines: Deadlines,
        stops: Stops,
        gpu_faults: GpuFaults,
        results: Results,
    ) -> None:
        self._context, self._cluster, self._jobs = context, cluster, context.jobs
        self._admission, self._accounts, self._executors = admission, accounts, executors
        self._deadlines, self._stops = deadlines, stops
        self._gpu_faults, self._results = gpu_faults, results
        self._unconfirmed: dict[str, Task] = {}
        """Live tasks that are unreachable, or not yet reported on since we last connected."""

    def admit(self, job: Job, restored: bool) -> None:
        """Queue a pending job, or take over a gang that was launched before a restart."""
        if restored:
            self._accounts.recall(job, self._context.now)
            self._cluster.pulled_images.note(job)
        if job.state == "pending":
            self._admission.enqueue(job)
        else:
            self._track(job)

    def begin(self, job: Job, attempt: Attempt) -> None:
        self._admission.withdraw(job)
        if job.member_of and (sweep := self._jobs.unfinished[job.member_of]).state == "pending":
            self._context.transition(sweep, "running", "running")
        job.attempts.append(attempt)
        hosts = ", ".join(task.hostname for task in attempt.tasks[:8])
        more = " and more" if len(attempt.tasks) > 8 else ""
        self._context.transition(job, "starting", f"launched on {hosts}{more}")
        self._track(job)
        self.advance(job)

    def cancel(self, job_id: int, force: bool = False) -> None:
        job = self._jobs.unfinished.get(job_id)
        if job is None or (job.cancelling and job.skip_grace >= force):
            return
        job.cancelling, job.skip_grace = True, force
        if job.state == "pending":
            self._admission.finish(job, "cancelled", "cancelled")
        else:
            self._context.save(job, "forced cancel requested" if force else "cancel requested")
            self.advance(job)

    def change(self, job_id: int, priority: int | None, time_limit_s: float | None) -> None:
        if (job := self._jobs.unfinished.get(job_id)) is None:
            return
        self._admission.withdraw(job)
        launched = job.state != "pending" and not job.sweep
        if priority is not None:
            job.priority = priority
            self._context.save(job, f"priority set to {priority}")
        if time_limit_s is not None:
            if launched:
                self._cluster.note_changed_plans()
                job.attempt.time_limit_changed = True
            job.demand = structs.replace(job.demand, time_limit_s=time_limit_s)
            self._context.save(job, f"time limit set to {format_seconds(time_limit_s)}")
        if launched:
            self.advance(job)
        else:
            self._admission.enqueue(job)
        self._context.replan_and_revive()

    def stop(self, job: Job, why: Failure) -> None:
        job.attempt.failure = why
        self._context.save(job)
        self.advance(job)

    def drop_unsent(self, unsent: Sequence[Task], why: str) -> None:
        """End tasks that never reached Mesos. Their attempt counts against no limit of the job."""
        for task in unsent:
            if task.id in self._jobs.live_tasks:
                job, _ = self._jobs.live_tasks[task.id]
                job.attempt.withdrawn |= not job.stopping
                failure = Failure(fault="cluster", message=why)
                self.update(TaskUpdated(task.id, task.host_id, "dropped", failure))

    def reconnect(self) -> None:
        """Messages may have been lost in either direction, so ask about each task, and repeat."""
        self._unconfirmed = {task_id: task for task_id, (_, task) in self._jobs.live_tasks.items()}
        self._context.emit(Reconcile(()))
        self.reconcile()
        for job in {job.id: job for job, _ in self._jobs.live_tasks.values()}.values():
            self.advance(job)

    def reconcile(self) -> None:
        if self._unconfirmed and self._context.connected_at is not None:
            self._context.emit(Reconcile(tuple(task.handle for task in self._unconfirmed.values())))
            self._context.timers.set("reconcile", self._context.now + _RECONCILE_S, self.reconcile)

    def note_use(self, task_id: str, use: tuple[DeviceUse, ...]) -> None:
        """This is not saved, because the task's final update repeats the peaks."""
        if task_id in self._jobs.live_tasks:
            self._jobs.live_tasks[task_id][1].use = use

    def update(self, event: TaskUpdated) -> None:
        """For a live task."""
        job, task = self._jobs.live_tasks[event.task_id]
        if event.status != "unreachable":
            self._unconfirmed.pop(task.id, None)
        elif task.id not in self._unconfirmed:
            # If its agent returns without it, the master tells us only when asked.
            self._unconfirmed[task.id] = task
            self._context.timers.set("reconcile", self._context.now + _RECONCILE_S, self.reconcile)
        before = (task.phase, task.unreachable_at, job.attempt.failure)
        task.device_ids, task.use = event.device_ids or task.device_ids, event.use or task.use
        task.ssh_port = event.ssh_port or task.ssh_port
        if event.notes not in (None, task.notes):
            task.notes = event.notes or ()
            self._context.save(job)
        if event.status == "unreachable":
            task.unreachable_at = task.unreachable_at or self._context.now
        elif event.status in ALIVE:
            if task.unreachable_at and task.heard_at:  # Its executor could not be heard until now.
                task.heard_at = self._context.now
            task.unreachable_at = None
            if event.status == "running":
                task.phase = "running"
                self._cluster.reset_failed_starts(self._cluster.hosts[task.host_id])
            elif event.status == "ready" and task.phase == "launched":
                task.phase = "ready"
        if failure := self._failure(job, task, event):
            self._fail(job, task, failure, blame_host=event.status != "dropped")
        if event.status in (*FINAL_PHASES, "dropped"):
            task.succeeded = event.status == "finished"
            faulty = event.failure and event.failure.fault == "cluster"
            gone = event.executor_gone or self._stops.is_shutting_down(job)
            self._end(job, task, healthy=not (faulty or gone))
        if before != (task.phase, task.unreachable_at, job.attempt.failure):
            self._context.save(job)
            self.advance(job)

    def advance(self, job: Job) -> None:
        """Do whatever the attempt's state calls for. Doing it again is harmless."""
        context, attempt = self._context, job.attempt
        context.timers.clear(job.id)
        # A short script may be over before every other host has reported that it is running.
        started = attempt.script_succeeded or (not job.stopping and _all_running(attempt))
        if attempt.started_at is None and started:
            attempt.started_at = context.now
            context.transition(job, "running", "running")
            self._cluster.pulled_images.note(job)
            self._replan_after_min_run(job)
        deadlines = self._enforce_deadlines(job)
        if job.stopping and attempt.live_tasks and context.connected_at is not None:
            for task in self._stops.advance(job):
                if task.hostname not in attempt.failed_on:  # Its host may have died first.
                    self._fail(job, task, _GIVEN_UP, blame_host=True)
                self._end(job, task, healthy=False)
        live = attempt.live_tasks
        waiting = [task for task in live if task.phase != "running"]
        if not live:
            self._conclude(job)
        elif context.connected_at is not None:
            if job.stopping:
                deadlines.append(context.now + _REPEAT_S)
            elif waiting and all(t.phase == "ready" and not t.unreachable_at for t in waiting):
                attempt.released = True
                context.save(job)
                for task in waiting:
                    context.emit(StartRanks(task.handle))
                deadlines.append(context.now + _REPEAT_S)
            elif attempt.time_limit_changed and (limit_s := job.demand.time_limit_s):
                for task in live:
                    context.emit(TellTimeLimit(task.handle, limit_s))
                deadlines.append(context.now + _REPEAT_TIME_LIMIT_S)
            if deadlines:
                context.timers.set(job.id, min(deadlines), partial(self.advance, job))

    def _enforce_deadlines(self, job: Job) -> list[float]:
        """Act on the deadlines that have passed, and return the others."""
        ahead = []
        for deadline in self._deadlines.of(job):
            if self._context.now < deadline.at:
                ahead.append(deadline.at)
            elif (task := deadline.task) is None:
                job.attempt.failure = deadline.failure
                self._context.save(job)
            else:
                self._fail(job, task, deadline.failure, blame_host=True)
                if task.unreachable_at is not None:
                    self._end(job, task, healthy=False)
        return ahead

    def _failure(self, job: Job, task: Task, event: TaskUpdated) -> Failure | None:
        if self._stops.is_shutting_down(job) and task.hostname in job.attempt.failed_on:
            return None  # Its executor outlived the first failure, and it is we who end it.
        if event.status == "killed":
            if job.stopping:
                return None
            return event.failure or Failure(fault="cluster", message="the task was killed")
        return event.failure

    def _fail(self, job: Job, task: Task, failure: Failure, blame_host: bool) -> None:
        host = self._cluster.hosts[task.host_id]
        attempt, first = job.attempt, job.attempt.failure
        failure = self._gpu_faults.review(job, task, failure)
        failure = replace(failure, message=f"on {task.hostname}: {failure.message}")
        attempt.failure = blame(first, failure)
        self._context.save(job)
        # A filled GPU is cordoned, and says nothing about the rest of its host.
        blame_host &= not failure.filled_devices
        if attempt.failure is failure:
            attempt.failed_on = (task.hostname,) if blame_host else ()
        elif failure.could_not_start and attempt.failure.could_not_start:
            attempt.failed_on = tuple(dict.fromkeys((*attempt.failed_on, task.hostname)))
        if failure.fault == "cluster" and blame_host and task.phase != "running":
            self._cluster.want_probe(host)  # Its devices may not be what we think.
            pause_s = backoff_s(host.failed_starts, _AVOID_S, _LONGEST_AVOID_S)
            self._cluster.avoid(host, until=self._context.now + pause_s)
            self._context.timers.set(host, host.avoid_until, self._context.replan_and_revive)

    def _replan_after_min_run(self, job: Job) -> None:
        if job.id in self._jobs.preemptible:
            at = (job.attempt.started_at or 0) + self._context.limits.min_run_s
            self._context.replan_at(("min run", job.id), at)

    def _track(self, job: Job) -> None:
        self._accounts.start(job, self._context.now)
        self._replan_after_min_run(job)
        for task in job.attempt.live_tasks:
            self._jobs.add_live_task(job, task)
            self._cluster.add_task(job, task)

    def _end(self, job: Job, task: Task, healthy: bool) -> None:
        self._jobs.end_task(task)
        self._unconfirmed.pop(task.id, None)
        self._context.want_offers = True
        # Its resources may have been offered before its devices counted as free.
        host = self._cluster.remove_task(task)
        self._context.replan |= bool(host.offers)
        self._executors.release(host, job, task, healthy)

    def _conclude(self, job: Job) -> None:
        self._accounts.stop(job, self._context.now)
        job.attempt.ended_at = self._context.now
        if job.attempt.succeeded:
            # It finished before our kill reached it.
            job.attempt.failure, job.attempt.failed_on = None, ()
            self._gpu_faults.acquit(job)
        self._deadlines.forget(job)
        self._stops.forget(job)
        self._results.attempt_ended(job)


def _all_running(attempt: Attempt) -> bool:
    return all(task.phase == "running" for task in attempt.live_tasks)
