"""Put the parts together, and take the scheduler's word of each changed job."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from gangline.errors import UnavailableError
from gangline.framework.backends.base import Backend
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.output.copier import Copier
from gangline.framework.runtime.output.copies import Copies
from gangline.framework.runtime.output.final_copies import FinalCopies
from gangline.framework.runtime.output.ledger import Ledger
from gangline.framework.runtime.output.task_output import TaskOutput, newly_ended
from gangline.framework.runtime.output.upkeep import Upkeep
from gangline.framework.store.database import Store

_AWAIT_COUNT_S = 30


class JobOutput:
    """A task's files are copied while someone reads them, and once more when the task has ended."""

    def __init__(
        self,
        folder: Path,
        backend: Backend,
        store: Store,
        keep_s: float,
        bound_bytes: Callable[[str], int],
    ) -> None:
        """`bound_bytes` says how much output a user may keep. It must be free of I/O."""
        folder.mkdir(mode=0o700, exist_ok=True)
        self.keep_s = keep_s
        self._ledger = Ledger(bound_bytes)
        self.copies = Copies(folder, self._ledger)
        self.copier = Copier(backend, self.copies, self._ledger, store.room)
        self._final_copies = FinalCopies(self.copier, self._ledger, give_up_s=keep_s)
        self._upkeep = Upkeep(self.copies, store, keep_s, self._final_copies.add)
        self._ended_tasks: dict[int, set[str]] = {}
        """For each unfinished job, the tasks that `keep` has already passed on."""
        self._watchers: dict[int, Callable[[], None]] = {}

    def start(self) -> None:
        self._final_copies.start()
        self._upkeep.start()

    def close(self) -> None:
        self._upkeep.stop()
        self._final_copies.stop()
        self.copier.close()

    def keep(self, job: Job) -> None:
        """Have its ended tasks copied, and wake its followers. Scheduler thread only; no I/O."""
        for output in newly_ended(job, self._ended_tasks.get(job.id, ())):
            self._ended_tasks.setdefault(job.id, set()).add(output.task.id)
            self._final_copies.add(output)
        if job.finished:
            self._ended_tasks.pop(job.id, None)
        if wake := self._watchers.get(job.id):
            wake()

    @contextlib.contextmanager
    def watching(self, job_id: int, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` on the scheduler's thread whenever the job changes. One watcher to a job."""
        self._watchers[job_id] = wake
        try:
            yield
        finally:
            del self._watchers[job_id]

    def expired(self, job: Job) -> bool:
        return self._upkeep.expired(job.ended_at)

    def check_room(self, user: str) -> None:
        """Raise ForbiddenError if the user's kept output has reached its bound. Free of I/O."""
        self._ledger.check_room(user)

    @property
    def kept_bytes(self) -> int:
        """Of all users. Free of I/O."""
        return self._ledger.total_bytes

    def jobs_of(self, user: str) -> list[int]:
        """The user's jobs that have output here, or are due to."""
        if not self._upkeep.counted.wait(_AWAIT_COUNT_S):
            raise UnavailableError("the server is still counting its jobs' output; try again soon")
        return self._ledger.jobs_of(user)

    def delete(self, job_id: int, outputs: list[TaskOutput], by: str) -> int:
        """Delete a finished job's output, leaving word of who did. Returns the bytes freed."""
        marks = [(each, f"attempt {each.attempt}'s output was deleted by {by}") for each in outputs]
        try:
            size = self.copies.delete(job_id, marks)
        except OSError as error:
            problem = f"cannot delete job {job_id}'s output: {error.strerror}"
            raise UnavailableError(problem) from error
        for output in outputs:
            self.copier.discard_source(output)
        return size
