"""The unfinished jobs, and the only code that changes a job's state."""

from collections import defaultdict, deque
from collections.abc import Mapping

from gangline.framework.core.state.jobs import Job, Task
from gangline.protocol.api_types import Moment, State

_ENDS: set[State] = {"succeeded", "failed", "cancelled"}

# A job goes back to pending when it is requeued, or when a user retries it.
_GANG_TRANSITIONS: Mapping[State, set[State]] = {
    "pending": {"starting", "failed", "cancelled"},
    "starting": {"running", "pending", *_ENDS},
    "running": {"pending", *_ENDS},
    "succeeded": set(),
    "failed": {"pending"},
    "cancelled": {"pending"},
}
# A sweep has no attempts. It is running from its first member's launch to its last member's end.
_SWEEP_TRANSITIONS: Mapping[State, set[State]] = {
    "pending": {"running", "failed", "cancelled"},
    "running": _ENDS,
    "succeeded": set(),
    "failed": {"pending"},
    "cancelled": {"pending"},
}


class IllegalTransitionError(Exception):
    """A bug in the core."""


class JobTable:
    """Other parts of the core read its attributes, and change them only through its methods."""

    def __init__(self) -> None:
        self.unfinished: dict[int, Job] = {}
        self.by_user: defaultdict[str, dict[int, Job]] = defaultdict(dict)
        """The unfinished jobs again."""
        self.launched: dict[int, Job] = {}
        """The jobs and sweeps that are starting or running."""
        self.live_tasks: dict[str, tuple[Job, Task]] = {}
        """Every task that has been launched and has not ended, by id."""
        self.preemptible: dict[int, Job] = {}
        """The running jobs that are preemptible, the longest running first."""
        self.restored: set[int] = set()
        """Ids of the jobs read from the store at start-up, until the master has been reconciled."""
        self._just_finished: deque[Job] = deque()
        self._changed: dict[int, Job] = {}

    def add(self, job: Job, restored: bool) -> None:
        if restored:
            self.restored.add(job.id)
        self._index(job)

    def finish_restoring(self) -> None:
        self.restored.clear()

    def transition(self, job: Job, state: State, why: str, now: float) -> None:
        """Move the job to a new state, and record `why` in its timeline."""
        if state not in (_SWEEP_TRANSITIONS if job.sweep else _GANG_TRANSITIONS)[job.state]:
            raise IllegalTransitionError(f"job {job.id} cannot go from {job.state} to {state}")
        job.state = state
        self._index(job)
        if job.finished:
            job.ended_at = now
            self._just_finished.append(job)
        else:
            job.ended_at = None
        self.record(job, why, now)

    def record(self, job: Job, what_happened: str, now: float) -> None:
        job.timeline.append(Moment(now, what_happened))
        self.mark_changed(job)

    def mark_changed(self, job: Job) -> None:
        """Have the job saved before any action of the current event is carried out."""
        self._changed[job.id] = job

    def add_live_task(self, job: Job, task: Task) -> None:
        self.live_tasks[task.id] = (job, task)

    def end_task(self, task: Task) -> None:
        task.phase = "ended"
        del self.live_tasks[task.id]

    def pop_finished(self) -> Job | None:
        """The next job that has finished and whose sweep and dependents have not been told."""
        return self._just_finished.popleft() if self._just_finished else None

    def pop_changed(self) -> list[Job]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def _index(self, job: Job) -> None:
        preemptible = job.demand.preemptible and job.state == "running" and not job.sweep
        for index, belongs in (
            (self.unfinished, not job.finished),
            (self.by_user[job.user], not job.finished),
            (self.launched, job.state in ("starting", "running")),
            (self.preemptible, preemptible),
        ):
            if belongs:
                index[job.id] = job
            else:
                index.pop(job.id, None)
