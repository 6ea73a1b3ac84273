"""The thread that runs the core. It waits for nothing but its own inbox."""

import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from gangline.errors import GanglineError, UnavailableError
from gangline.framework.backends.base import Backend
from gangline.framework.core import actions, events
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job, TaskHandle
from gangline.framework.runtime.clock import TICK_S, Clock
from gangline.framework.runtime.commits import Commits
from gangline.framework.runtime.gpu_history import GpuHistory
from gangline.framework.runtime.metrics import Metrics
from gangline.framework.runtime.performer import Performer
from gangline.framework.runtime.slices import Slices
from gangline.framework.runtime.submissions import Submissions, final_states
from gangline.framework.runtime.timeline_log import log_timeline
from gangline.framework.store.database import Store, Submission
from gangline.protocol.api_types import JobStacks
from gangline.protocol.executor_messages import Fetch

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_BATCH_S = 0.01  # For up to this long, queued events are handled together and saved in one commit.
_JOBS_PER_COMMIT = 300
_RECALLED_JOBS = 10_000
_AWAIT_SAVE_S = 0.1
_STALLED_S, _GIVE_UP_S = 10, 60
_STORE_STALLED, _BUSY = "the store is not answering", "the scheduler is too busy"
_MAY_BE_QUEUED = "; the job may still be queued, so see `gangline list` before you try again"


class SchedulerLoop:
    """Runs the core on its own thread, and connects it to the store and the backend.

    While the store is slow or failing, running jobs continue and queries are answered. Any action
    that depends on an unsaved change waits until the change has been saved.
    """

    def __init__(
        self,
        core: Scheduler,
        store: Store,
        backend: Backend,
        job_changed: Callable[[Job], None],
        max_queue: int,
    ) -> None:
        """`job_changed` is called on the scheduler's thread, and must not block."""
        self._core = core
        self._store, self._backend, self._job_changed = store, backend, job_changed
        self._clock = Clock()
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._queries, self._changes = Slices(), Slices()
        self._commits = Commits(store, self._inbox.put)
        self._performer = Performer(self._commits, store, backend, core.settings)
        self._submissions = Submissions(
            self._core, self._handle, store, self._commits, self._changes, max_queue
        )
        self._changed: dict[int, Job] = {}
        self._followed_up_at = time.time()
        self._turned_at = time.monotonic()
        self._stopping = False
        self._failure: Exception | None = None
        self.metrics = Metrics(time.monotonic())
        self.gpu_history = GpuHistory()
        self.ended = threading.Event()

    def start(self) -> None:
        for known in self._store.inventories():
            self._handle(events.InventoryKnown(*known))
        for cordon in self._store.cordons():
            self._handle(events.CordonChanged(cordon, restored=True))
        for reservation in self._store.reservations(time.time()):
            self._handle(events.ReservationMade(reservation))
        for job in reversed(self._store.finished_jobs(_RECALLED_JOBS)):
            self._handle(events.JobRecalled(job))
        for job in self._store.unfinished_jobs():
            awaited = job.after if job.gated else ()
            ended = final_states(self.job_in_memory(key) or self._store.job(key) for key in awaited)
            self._handle(events.JobSubmitted(job, restored=True, ended=ended))
        self._turned_at = time.monotonic()
        threading.Thread(target=self._run, name="scheduler", daemon=True).start()

    def stop(self) -> None:
        self._inbox.put(partial(setattr, self, "_stopping", True))
        self.ended.wait(_GIVE_UP_S)
        self._commits.close()

    # For any thread but the scheduler's

    def trouble(self) -> str | None:
        """What keeps jobs from being scheduled, in words that name no path. It never waits."""
        if self.ended.is_set() or time.monotonic() - self._turned_at > _STALLED_S:
            return "the scheduler is not answering"
        if self._commits.error:
            return "the store cannot save changes, so no job starts; see the server's log"
        return _STORE_STALLED if self._commits.waited_s > _STALLED_S else None

    @property
    def connected(self) -> bool:
        """Whether the scheduler is registered with a master. It never waits."""
        return self._core.connected

    def post(self, event: events.Event, committed: Callable[[], None] | None = None) -> None:
        self._inbox.put(partial(self._handle, event, committed))

    def query(self, read: Callable[[Scheduler], _T]) -> _T:
        """Run `read` on the scheduler's thread, after the events that were posted before it.

        It must be quick, and return none of the core's own jobs, tasks or hosts.
        """
        return self.query_in_slices(lambda core: iter([[read(core)]]))[0][0]

    def query_in_slices(self, read: Callable[[Scheduler], Iterator[_T | None]]) -> list[_T]:
        """Like `query`, for work that grows with the cluster or the queue. See `Slices.add`.

        The answer waits briefly for what it shows to be saved, so that a crash does not undo it.
        """
        done, saved = Future[list[_T]](), threading.Event()

        def work() -> Iterator[_T | None]:
            yield from read(self._core)
            if self._commits.has_unsaved_jobs and not self.trouble():
                self._commits.after(saved.set)
            else:
                saved.set()

        self._inbox.put(partial(self._queries.add, work(), done))
        answer = self._wait_for(done)
        saved.wait(_AWAIT_SAVE_S)
        return answer

    def command(self, choose: Callable[[Scheduler], events.Event]) -> None:
        """Run `choose` on the scheduler's thread and handle its event, with nothing in between.

        So what `choose` has checked is still true. An error that it raises is raised here.
        """
        done = Future[None]()
        self._inbox.put(partial(self._run_command, choose, done))
        self._wait_for(done)

    def command_in_slices(self, choose: Callable[[Scheduler], Iterable[events.Event]]) -> None:
        """Like `command`, for many events. Others may be handled between two of them."""
        done = Future[list[None]]()

        def work() -> Iterator[None]:
            yield from map(self._handle, choose(self._core))

        self._inbox.put(partial(self._changes.add, work(), done))
        self._wait_for(done, "; the rest of the change will follow")

    def command_with_store(
        self, read: Callable[[], _T], choose: Callable[[_T], events.Event]
    ) -> None:
        """A command that needs finished jobs, which `read` gets from the store.

        When `choose` runs, any newer version of those jobs is found by `job_in_memory`.
        """
        done = Future[None]()

        def run(stored: Future[_T]) -> None:
            if error := stored.exception():
                done.set_exception(error)
            else:
                self._run_command(lambda _: choose(stored.result()), done)

        self._inbox.put(partial(self._commits.request, read, run))
        self._wait_for(done, _MAY_BE_QUEUED)

    def confirm_saved(self) -> None:
        """Wait until the events posted so far have been committed. Raises if they could not be."""
        done = Future[Future[None]]()
        self._inbox.put(partial(self._commits.request, lambda: None, done.set_result))
        try:
            self._wait_for(done).result()
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}; the change will be saved when the store works again"
            ) from None

    def submit(self, submission: Submission) -> int:
        """Return the job's id, once it is stored and queued."""
        admitted = Future[list[int]]()
        self._inbox.put(partial(self._submissions.add, submission, admitted))
        return self._wait_for(admitted, _MAY_BE_QUEUED)[0]

    def serve_piece(self, send: Callable[[TaskHandle, str, Fetch], None], fetch: Fetch) -> None:
        """Have an executor sent the piece of an upload that it asked for.

        `send` must not block. It is given the job's user, so a task gets only that user's uploads.
        """

        def send_piece() -> None:
            if found := self._core.live_task(fetch.task_id):
                job, task = found
                send(task.handle, job.user, fetch)
                self._handle(events.UploadFetched(task.id, fetch.offset))

        self._inbox.put(send_piece)

    def take_stacks(self, check: Callable[[Scheduler], int]) -> JobStacks:
        """Wait for the stacks of a running job. `check` returns its id, or raises, as a command."""
        request_id, future = uuid.uuid4().hex, Future[JobStacks]()

        def request(core: Scheduler) -> events.StacksRequested:
            event = events.StacksRequested(check(core), request_id)
            self._performer.awaited_stacks[request_id] = future
            return event

        self.command(request)
        return self._wait_for(future)

    def kill_stray(self, task_id: str) -> None:
        def kill() -> None:
            if host_id := self._core.stray_tasks().get(task_id):
                self._backend.call(actions.KillTask(task_id, host_id))

        self._inbox.put(kill)

    def _wait_for(self, future: Future[_T], if_late: str = "") -> _T:
        try:
            return future.result(timeout=_GIVE_UP_S)
        except TimeoutError:
            raise UnavailableError(f"{self.trouble() or _BUSY}{if_late}") from None

    # Scheduler thread only, as inside a query or a command

    def job_in_memory(self, job_id: int) -> Job | None:
        """An unfinished job, or one whose end has not been saved yet."""
        return self._core.unfinished_job(job_id) or self._commits.unsaved_job(job_id)

    def unsaved_jobs(self) -> Collection[Job]:
        return self._commits.unsaved_jobs()

    def is_unknown_task(self, task_id: str) -> bool:
        return task_id in self._performer.unknown_tasks

    def check_queue_bounds(self, user: str, more: int) -> None:
        self._submissions.check_bounds(user, more)

    def save_secrets(self, job_id: int, values: Mapping[str, str]) -> None:
        self._commits.save_secrets(job_id, values)

    def _run(self) -> None:
        try:
            while not self._stopping or self._commits.under_way:
                self._take_batch()
                self._queries.run_one()
                if self._may_change_more:
                    self._changes.run_one()
                if self._failure:
                    raise self._failure
                self._follow_up()
                if not self._commits.under_way:
                    self._submissions.join_next_commit()
                    self._commits.start()
                self._turned_at = time.monotonic()
                self.metrics.tick(self._core, self._turned_at)
        except Exception:
            log.exception("the scheduler failed; running jobs go on until it is started again")
        finally:
            self.ended.set()

    @property
    def _may_change_more(self) -> bool:
        """Long changes keep pace with the store, since a commit encodes its jobs in one go."""
        return bool(self._changes) and self._commits.jobs_for_next < _JOBS_PER_COMMIT

    def _take_batch(self) -> None:
        now, wake_at = self._now(), self._core.wake_at
        # A failing store is also tried again at each tick.
        wait_s = TICK_S if wake_at is None else min(TICK_S, max(0, wake_at - now))
        try:
            self._inbox.get(timeout=0 if self._queries or self._may_change_more else wait_s)()
            until = time.monotonic() + _BATCH_S
            while time.monotonic() < until:
                self._inbox.get_nowait()()
        except queue.Empty:
            # No more events are waiting, so the batch is complete.
            pass
        now, wake_at = self._now(), self._core.wake_at
        if wake_at is not None and wake_at <= now:
            self._handle(events.TimePassed())

    def _run_command(self, choose: Callable[[Scheduler], events.Event], done: Future[None]) -> None:
        now = self._now()  # which may itself handle events
        try:
            event = choose(self._core)
        except GanglineError as error:
            done.set_exception(error)
        else:
            self._apply(event, now)
            done.set_result(None)

    def _now(self) -> float:
        """The time, once the core has been told of any step of the clock or pause of ours."""
        now, step_s, paused_s = self._clock.read()
        if step_s:
            log.warning("the clock stepped by %+.0f s; time limits and timers follow it", step_s)
            self._followed_up_at += step_s
            # As of before any pause, so that nothing that fell due in it fires yet.
            self._apply(events.ClockStepped(step_s), now - paused_s)
        if paused_s:
            self._apply(events.Resumed(), now)
        return now

    def _handle(self, event: events.Event, committed: Callable[[], None] | None = None) -> None:
        now = self._now()
        if isinstance(event, events.UseSampled | events.TaskUpdated):
            self._note_use(event, now)
        self._apply(event, now)
        if committed:
            self._commits.after(committed)

    def _note_use(self, event: events.UseSampled | events.TaskUpdated, now: float) -> None:
        """The standalone backend has no other way than updates to send its readings."""
        is_live = isinstance(event, events.UseSampled) or event.status == "running"
        if is_live and (live := self._core.live_task(event.task_id)):
            self.gpu_history.add(live[0], event.use, now)

    def _apply(self, event: events.Event, now: float) -> None:
        try:
            taken = self._core.handle(event, now)
        except Exception as error:
            # The core may be half changed, so the loop must end even if a slice catches this.
            self._failure = error
            raise
        for action in taken:
            if isinstance(action, actions.SaveJob):
                self._changed[action.job.id] = action.job
            self._performer.perform(action)

    def _follow_up(self) -> None:
        for job in self._changed.values():
            self._job_changed(job)
            self.metrics.observe(job, self._followed_up_at)
            log_timeline(job, max(self._followed_up_at, job.submitted_at))
            if job.finished:
                self.gpu_history.retire(job)
        self._changed.clear()
        self._followed_up_at = self._clock.last_read
