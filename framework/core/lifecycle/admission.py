"""Put jobs into the queue, take them out again, and finish them."""

from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.retry_hosts import RECONSIDER_S, RetryHosts
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.state.jobs import Job
from gangline.protocol.api_types import State

_HAS_UNRECORDED_TASK = (
    "not started again: a task of it that the store has no record of is running, as after "
    "restoring a backup; see `gangline strays`"
)


class Admission:
    def __init__(self, context: Context, queue: Queue, retry_hosts: RetryHosts) -> None:
        self._retry_hosts = retry_hosts
        self._context, self._queue = context, queue
        self._have_unrecorded_task: set[int] = set()

    def enqueue(self, job: Job) -> None:
        """Queue a pending job, now or after its backoff. A sweep or a gated job is left out."""
        context = self._context
        if job.gated or job.sweep:
            return
        if job.id in self._have_unrecorded_task:
            self.finish(job, "failed", _HAS_UNRECORDED_TASK)
        elif job.retry_at > context.now:
            context.timers.set(("queue", job.id), job.retry_at, partial(self.enqueue, job))
        else:
            if job.attempts:
                job.demand = self._retry_hosts.steer(job, context.now)
                self._reconsider_hosts_later(job)
            if self._queue.add(job):  # Otherwise a job that needs no more is stuck ahead of it.
                context.replan_and_revive()
            if job.demand.patience_s:
                out_of_patience = job.waiting_since + job.demand.patience_s
                context.timers.set(("queue", job.id), out_of_patience, context.replan_and_revive)

    def withdraw(self, job: Job) -> None:
        self._queue.discard(job)
        self._context.timers.clear(("queue", job.id))
        self._context.timers.clear(("hosts", job.id))

    def finish(self, job: Job, state: State, why: str) -> None:
        if job.state == "pending":
            self.withdraw(job)
            self._context.replan_and_revive()
        self._have_unrecorded_task.discard(job.id)
        self._context.transition(job, state, why)

    def note_unrecorded_task(self, job: Job) -> None:
        """A task runs under this job's id that its record lacks, so it must not start again."""
        if job.id in self._context.jobs.restored and not job.sweep:
            self._have_unrecorded_task.add(job.id)
            if job.state == "pending":
                self.finish(job, "failed", _HAS_UNRECORDED_TASK)

    def _reconsider_hosts_later(self, job: Job) -> None:
        if any(attempt.failed_on for attempt in job.current_attempts):
            at = self._context.now + RECONSIDER_S
            self._context.timers.set(("hosts", job.id), at, partial(self._reconsider_hosts, job))

    def _reconsider_hosts(self, job: Job) -> None:
        if (demand := self._retry_hosts.steer(job, self._context.now)) != job.demand:
            job.demand = demand
            self._context.replan_and_revive()
        self._reconsider_hosts_later(job)
