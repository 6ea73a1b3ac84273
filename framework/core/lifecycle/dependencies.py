"""Jobs that wait for other jobs: `--after`, and the members of a sweep.

A sweep is a job that never runs itself. Its members have the ids that follow its own, and it ends
when they all have. A job is `gated` while it waits here, and enters the queue only afterwards.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from gangline.framework.core.context import Context
from gangline.framework.core.events import RetryRequested
from gangline.framework.core.lifecycle.admission import Admission
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.state.jobs import Job, Sweep
from gangline.protocol.api_types import State


class Dependencies:
    def __init__(self, context: Context, admission: Admission, attempts: Attempts) -> None:
        self._context, self._admission, self._attempts = context, admission, attempts
        self._jobs = context.jobs.unfinished
        self.awaited: dict[int, set[int]] = {}
        """For each job that comes after others, those that have yet to succeed."""
        self._dependents: defaultdict[int, list[int]] = defaultdict(list)
        self._gated_members: defaultdict[int, list[int]] = defaultdict(list)  # heaps, by sweep

    def admit(self, job: Job, restored: bool, ended: Mapping[int, State]) -> None:
        """`ended` has the states of the jobs in its `after` that have already finished."""
        self._context.jobs.add(job, restored)
        if not job.sweep:
            self._attempts.admit(job, restored)
        if job.gated and job.member_of:
            self._add_gated_member(job, self._jobs[job.member_of])
        elif job.gated:
            self.awaited[job.id] = set(job.after)
            for other in self.awaited[job.id] - ended.keys():
                self._dependents[other].append(job.id)
            for other, state in ended.items():
                self._dependency_ended(job, other, state)

    def retry(self, request: RetryRequested) -> None:
        """Rerun a job that has ended, or some members of a sweep."""
        job = request.job
        for each in request.members or [job]:
            if request.drop_raised_priority:
                each.priority = min(each.priority, 0)
        for member in request.members:
            assert job.sweep
            job.sweep.ended[member.state] -= 1
        if job.finished:
            self._reopen(job, gated=bool(job.after))
            self.admit(job, False, request.ended)
        else:
            self._context.save(job, "retried")
        for member in request.members:
            self._reopen(member, gated=True)
            self.admit(member, False, {})

    def cancel(self, job_id: int, force: bool) -> None:
        job = self._jobs.get(job_id)
        if job and job.sweep:
            self._cancel_sweep(job, "cancelled" if job.gated else "cancel requested")
        for each in job.members if job and job.sweep else [job_id]:
            self._attempts.cancel(each, force)

    def follow_up_finished(self) -> None:
        """Tell sweeps and dependents of the jobs that have finished, which may finish more."""
        while job := self._context.jobs.pop_finished():
            self.awaited.pop(job.id, None)
            self._gated_members.pop(job.id, None)
            if job.member_of:
                self._member_ended(job, self._jobs[job.member_of])
            for key in self._dependents.pop(job.id, ()):
                if dependent := self._jobs.get(key):
                    self._dependency_ended(dependent, job.id, job.state)

    def _dependency_ended(self, job: Job, other: int, state: State) -> None:
        awaited = self.awaited.get(job.id, set())
        if other not in awaited:
            return
        awaited.remove(other)
        if state != "succeeded":
            awaited.clear()
            fate = "failed" if state == "failed" else "was cancelled"
            why = f"not started, as job {other} {fate}"
            if job.sweep:
                self._cancel_sweep(job, why)
            else:
                self._admission.finish(job, "cancelled", why)
        elif not awaited:
            self._ungate(job)

    def _ungate(self, job: Job) -> None:
        job.gated, job.queued_at = False, self._context.now
        self._context.save(job)
        if job.sweep:
            self._release_members(job, job.sweep)
        else:
            self._admission.enqueue(job)

    def _reopen(self, job: Job, gated: bool) -> None:
        self._context.transition(job, "pending", "retried")
        job.cancelling, job.skip_grace, job.retry_at = False, False, 0
        job.gated, job.queued_at, job.earlier_attempts = gated, self._context.now, len(job.attempts)

    def _add_gated_member(self, member: Job, parent: Job) -> None:
        assert parent.sweep
        if parent.cancelling:
            self._attempts.cancel(member.id)
        else:
            heapq.heappush(self._gated_members[parent.id], member.id)
            self._release_members(parent, parent.sweep)

    def _release_members(self, parent: Job, sweep: Sweep) -> None:
        waiting = [] if parent.gated or parent.cancelling else self._gated_members[parent.id]
        while waiting and sweep.under_way < (sweep.max_parallel or sweep.size):
            member = self._jobs.get(heapq.heappop(waiting))
            if member and member.gated:
                sweep.under_way += 1
                self._context.save(parent)
                self._ungate(member)

    def _member_ended(self, member: Job, parent: Job) -> None:
        sweep = parent.sweep
        assert sweep
        sweep.under_way -= not member.gated
        sweep.ended[member.state] = sweep.ended.get(member.state, 0) + 1
        self._context.save(parent)
        if sum(sweep.ended.values()) < sweep.size:
            self._release_members(parent, sweep)
        elif sweep.ended.get("succeeded") == sweep.size:
            self._admission.finish(parent, "succeeded", sweep.tally)
        else:
            failed = sweep.ended.get("failed") and not parent.cancelling
            why = parent.timeline[-1].what if parent.gated and parent.cancelling else sweep.tally
            self._admission.finish(parent, "failed" if failed else "cancelled", why)

    def _cancel_sweep(self, parent: Job, why: str) -> None:
        if not parent.cancelling:
            parent.cancelling = True
            self._context.save(parent, why)
            for member in parent.members:
                self._attempts.cancel(member)
