"""A job's way into the queue and out of the scheduler."""

from collections import deque
from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.jobs import Job
from gangline.protocol.api_types import State

_TWIN = (
    "not started again: a task of it that the store has no record of is running, as after "
    "restoring a backup; see `gangline strays`"
)


class Admission:
    def __init__(self, context: Context, queue: Queue, accounts: Accounts) -> None:
        self._context, self._queue, self.accounts = context, queue, accounts
        self.jobs: dict[int, Job] = {}
        """The unfinished ones."""
        self.restored: set[int] = set()
        """Jobs from the store. None starts until the master has told of every task it knows."""
        self.closed: deque[Job] = deque()
        """Jobs that have ended, until `Dependencies` has followed up on them."""
        self._twinned: set[int] = set()

    def enqueue(self, job: Job) -> None:
        context = self._context
        if job.gated or job.sweep:
            return
        if job.id in self._twinned:
            self.close(job, "failed", _TWIN)
        elif job.retry_at > context.now:
            context.timers.set(("queue", job.id), job.retry_at, partial(self.enqueue, job))
        else:
            if self._queue.add(job):  # Behind one like it, it could not start either.
                context.replan_and_revive()
            if job.demand.patience_s:
                out_of_patience = job.waiting_since + job.demand.patience_s
                context.timers.set(("queue", job.id), out_of_patience, context.replan_and_revive)

    def withdraw(self, job: Job) -> None:
        self._queue.discard(job)
        self._context.timers.clear(("queue", job.id))

    def launch(self, job: Job) -> None:
        self.withdraw(job)
        job.state = "starting"
        if job.member_of and (sweep := self.jobs[job.member_of]).state == "pending":
            sweep.state = "running"
            self._context.save(sweep, "running")

    def close(self, job: Job, state: State, words: str) -> None:
        if job.state == "pending":
            self.withdraw(job)
            self._context.replan_and_revive()
        job.state, job.ended_at = state, self._context.now
        del self.jobs[job.id]
        self._twinned.discard(job.id)
        self.closed.append(job)
        self.accounts.learn(job)
        self._context.save(job, words)

    def found_twin(self, job: Job) -> None:
        if job.id in self.restored:
            self._twinned.add(job.id)
            if job.state == "pending":
                self.close(job, "failed", _TWIN)
