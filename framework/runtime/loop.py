"""The thread that runs the core: it handles events, saves the changes, then performs actions."""

import logging
import queue
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from random import SystemRandom
from typing import Any, TypeVar

from gangline.errors import GanglineError, UnavailableError
from gangline.framework.backends.base import Backend, LaunchRequest
from gangline.framework.core import actions, events
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job, job_of_task
from gangline.framework.core.state.settings import Settings
from gangline.framework.runtime import launch_message
from gangline.framework.runtime.clock import TICK_S, Clock
from gangline.framework.runtime.gpu_history import GpuHistory
from gangline.framework.runtime.metrics import Metrics
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.timeline_log import log_timeline
from gangline.framework.store.database import Record, Store, Submission
from gangline.protocol.api_types import JobStacks, State
from gangline.protocol.executor_messages import Fetch, Piece, Probe

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_Present = Callable[[Job, Scheduler], _T]
_BATCH_S = 0.02  # For up to this long, queued events are handled together and saved in one commit.
_RECALLED_JOBS = 10_000


class SchedulerLoop:
    """Runs the core on its own thread, and connects it to the store and the backend.

    While the store is failing, running jobs continue, and any action that depends on an unsaved
    change waits until the change has been saved.
    """

    def __init__(self, settings: Settings, store: Store, backend: Backend, logs: JobOutput) -> None:
        self._core = Scheduler(settings, SystemRandom())
        self._probe_user = settings.probe_user
        self._clock = Clock()
        self._saved_at = time.time()
        self.metrics = Metrics(time.monotonic())
        self.gpu_history = GpuHistory()
        self.ended = threading.Event()
        self.store_error: str | None = None
        self._store, self._backend, self._logs = store, backend, logs
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._unsaved: dict[int, Job] = {}
        self._after_commit: deque[Callable[[], None]] = deque()
        self._submissions: list[tuple[Submission, _Present[Any], Future[Any]]] = []
        self._queries: list[tuple[Callable[[Scheduler], Any], Future[Any]]] = []
        self._awaited_stacks: dict[str, Future[JobStacks]] = {}
        self.unknown_tasks: set[str] = set()
        self._stopping = False

    def start(self) -> None:
        for known in self._store.inventories():
            self._handle(events.InventoryKnown(*known))
        for cordon in self._store.cordons():
            self._handle(events.CordonChanged(cordon, restored=True))
        for job in reversed(self._store.finished_jobs(_RECALLED_JOBS)):
            self._handle(events.JobRecalled(job))
        for job in self._store.unfinished_jobs():
            self._handle(events.JobSubmitted(job, restored=True, ended=self._ended_before(job)))
        threading.Thread(target=self._run, name="scheduler", daemon=True).start()

    def stop(self) -> None:
        self._inbox.put(partial(setattr, self, "_stopping", True))
        self.ended.wait()

    @property
    def unfinished_count(self) -> int:
        """Safe to read from any thread, though it may be a moment out of date."""
        return len(self._core.unfinished_jobs())

    def post(self, event: events.Event, committed: Callable[[], None] | None = None) -> None:
        self._inbox.put(partial(self._handle, event, committed))

    def query(self, read: Callable[[Scheduler], _T]) -> _T:
        """Run `read` on the scheduler's thread, after the events that were posted before it.

        It must return none of the core's own jobs, tasks or hosts.
        """
        future: Future[_T] = Future()
        self._inbox.put(lambda: self._queries.append((read, future)))
        return _wait_for(future)

    def command(self, choose: Callable[[Scheduler], events.Event]) -> None:
        """Run `choose` on the scheduler's thread and handle its event, with nothing in between.

        So what `choose` has checked is still true. An error that it raises is raised here.
        """
        done: Future[None] = Future()

        def step() -> None:
            now = self._now()  # which may itself handle events
            try:
                event = choose(self._core)
            except GanglineError as error:
                done.set_exception(error)
            else:
                self._take_actions(self._core.handle(event, now))
                done.set_result(None)

        self._inbox.put(step)
        _wait_for(done)

    def confirm_saved(self) -> None:
        """Wait until the events posted so far have been committed. Raises if they could not be."""
        if error := self.query(lambda _: self.store_error):
            raise UnavailableError(f"{error}; the change will be saved when the store works again")

    def submit(self, submission: Submission, present: _Present[_T]) -> Future[_T]:
        """Queue a job. Once it is stored, `present` runs as a query and gives the future's result.

        Submissions that arrive together are saved in one commit.
        """
        future: Future[_T] = Future()
        # Make the future uncancellable, so that the job stays if the client disconnects.
        future.set_running_or_notify_cancel()
        self._inbox.put(lambda: self._submissions.append((submission, present, future)))
        return future

    def serve_piece(self, read: Callable[[str, Fetch], Piece], fetch: Fetch) -> None:
        """Send an executor the piece of an upload that it asked for.

        `read` is given the job's user, so a task can fetch only that user's uploads.
        """

        def send_piece() -> None:
            if found := self._core.live_task(fetch.task_id):
                job, task = found
                self._backend.tell(task.handle, read(job.user, fetch))
                self._handle(events.UploadFetched(task.id, fetch.offset))

        self._inbox.put(send_piece)

    def take_stacks(self, check: Callable[[Scheduler], int]) -> JobStacks:
        """Wait for the stacks of a running job. `check` returns its id, or raises, as a command."""
        request_id, future = uuid.uuid4().hex, Future[JobStacks]()

        def request(core: Scheduler) -> events.StacksRequested:
            event = events.StacksRequested(check(core), request_id)
            self._awaited_stacks[request_id] = future
            return event

        self.command(request)
        return _wait_for(future)

    def kill_stray(self, task_id: str) -> None:
        def kill() -> None:
            if host_id := self._core.stray_tasks().get(task_id):
                self._backend.call(actions.KillTask(task_id, host_id))

        self._inbox.put(kill)

    def job_in_memory(self, job_id: int) -> Job | None:
        """An unfinished job, or one whose end has not been saved yet. Scheduler thread only."""
        return self._core.unfinished_job(job_id) or self._unsaved.get(job_id)

    def job(self, job_id: int) -> Job | None:
        """Find a job, whether unfinished or finished. Scheduler thread only."""
        unsaved = self._core.unfinished_job(job_id) or self._unsaved.get(job_id)
        return unsaved or self._store.job(job_id)

    def _ended_before(self, job: Job) -> dict[int, State]:
        """The states of the jobs in its `after` that have finished."""
        return _final_states(map(self.job, job.after if job.gated or job.finished else ()))

    def _run(self) -> None:
        try:
            while not self._stopping:
                self._take_batch()
                self._admit()
                self._commit()
                self.metrics.tick(self._core, time.monotonic())
                self._run_queries()
        except Exception:
            log.exception("the scheduler failed; running jobs go on until it is started again")
        finally:
            self.ended.set()

    def _take_batch(self) -> None:
        now, wake_at = self._now(), self._core.wake_at
        # A failing store is also tried again at each tick.
        wait_s = TICK_S if wake_at is None else min(TICK_S, max(0, wake_at - now))
        try:
            self._inbox.get(timeout=wait_s)()
            until = time.monotonic() + _BATCH_S
            while time.monotonic() < until:
                self._inbox.get_nowait()()
        except queue.Empty:
            # No more events are waiting, so the batch is complete.
            pass
        now, wake_at = self._now(), self._core.wake_at
        if wake_at is not None and wake_at <= now:
            self._handle(events.TimePassed())

    def _admit(self) -> None:
        batch, self._submissions = self._submissions, []
        try:
            # `_ended_before` reads the store, so it can raise UnavailableError too.
            earlier = [self._ended_before(each.job) for each, _, _ in batch]
            added = self._store.add_jobs([each for each, _, _ in batch]) if batch else []
        except UnavailableError as error:
            for _, _, future in batch:
                future.set_exception(error)
            return
        for (job, new), ended, (_, present, future) in zip(added, earlier, batch, strict=True):
            if new:
                log_timeline(job, since=0)
            # Add the dependencies that have finished since `earlier` was read.
            ended |= _final_states(map(self._unsaved.get, job.after))
            for each in new:
                self._handle(events.JobSubmitted(each, ended=ended if each.after else {}))
            self._queries.append(
                (partial(present, self._core.unfinished_job(job.id) or job), future)
            )

    def _now(self) -> float:
        """The time, once the core has been told of any step of the clock or pause of ours."""
        now, step_s, paused_s = self._clock.read()
        if step_s:
            log.warning("the clock stepped by %+.0f s; time limits and timers follow it", step_s)
            self._saved_at += step_s
            # As of before any pause, so that nothing that fell due in it fires yet.
            self._take_actions(self._core.handle(events.ClockStepped(step_s), now - paused_s))
        if paused_s:
            self._take_actions(self._core.handle(events.Resumed(), now))
        return now

    def _handle(self, event: events.Event, committed: Callable[[], None] | None = None) -> None:
        now = self._now()
        if isinstance(event, events.UseSampled) and (live := self._core.live_task(event.task_id)):
            self.gpu_history.add(live[0], event.use, now)
        self._take_actions(self._core.handle(event, now))
        if committed:
            self._after_commit.append(committed)

    def _take_actions(self, taken: list[actions.Action]) -> None:
        for action in taken:
            if isinstance(action, actions.SaveJob):
                self._unsaved[action.job.id] = action.job
            elif isinstance(action, actions.DeclineOffers | actions.Suppress) and self.store_error:
                # Do not wait for the store: keeping offers would starve other frameworks.
                self._perform(action)
            else:
                self._after_commit.append(partial(self._perform, action))

    def _commit(self) -> None:
        try:
            if self._unsaved:
                self._store.save_jobs(map(Record.of, self._unsaved.values()))
                for job in self._unsaved.values():
                    self._follow_up(job)
                self._saved_at = self._clock.last_read
                self._unsaved.clear()
            while self._after_commit:
                self._after_commit[0]()
                self._after_commit.popleft()
        except UnavailableError as error:
            if not self.store_error:
                log.error("%s; running jobs go on, and none starts until this is mended", error)
            self.store_error = str(error)
        else:
            if self.store_error:
                log.info("the store works again")
            self.store_error = None

    def _follow_up(self, job: Job) -> None:
        self._logs.keep(job)
        self.metrics.observe(job, self._saved_at)
        log_timeline(job, max(self._saved_at, job.submitted_at))
        if job.finished:
            self.gpu_history.retire(job)

    def _run_queries(self) -> None:
        for read, future in self._queries:
            try:
                future.set_result(read(self._core))
            except Exception as error:
                future.set_exception(error)
        self._queries.clear()

    def _perform(self, action: actions.Action) -> None:
        match action:
            case actions.LaunchTasks(_, offer_ids, assignments):
                self._backend.launch(offer_ids, list(map(self._launch_request, assignments)))
            case actions.SaveInventory(host_id, inventory, isolated):
                self._store.save_inventory(host_id, inventory, isolated)
            case actions.SaveCordon(cordon, lifted):
                self._store.save_cordon(cordon, lifted)
                if lifted:
                    log.info("uncordoned %s", cordon.device or cordon.host)
                else:
                    log.warning("cordoned %s: %s", cordon.device or cordon.host, cordon.reason)
            case actions.DeliverStacks(request_id, stacks):
                self._awaited_stacks.pop(request_id).set_result(stacks)
            case actions.Warn(message):
                log.warning("%s", message)
            case actions.InspectStray(task_id, host_id):
                self._inspect_stray(task_id, host_id)
            case actions.SaveJob():
                raise AssertionError("saves are gathered in _handle")
            case _:
                self._backend.call(action)

    def _launch_request(
        self, assignment: actions.Assignment | actions.ProbeAssignment
    ) -> LaunchRequest:
        if isinstance(assignment, actions.ProbeAssignment):
            return self._probe_request(assignment)
        spec = self._store.spec(assignment.job.id)
        launch = launch_message.launch(assignment, spec, self._probe_user)
        return LaunchRequest(assignment.task.handle, launch, launch.user, launch.grace_s)

    def _probe_request(self, assignment: actions.ProbeAssignment) -> LaunchRequest:
        probe = Probe(
            task_id=assignment.task.id,
            timeout_factor=assignment.timeout_factor,
            health_script=assignment.health_script,
        )
        if (failed := assignment.start_check) is None:
            return LaunchRequest(assignment.task.handle, probe, self._probe_user)
        launch = launch_message.launch(failed, self._store.spec(failed.job.id), self._probe_user)
        probe = replace(probe, start_check=launch)
        return LaunchRequest(assignment.task.handle, probe, failed.job.user)

    def _inspect_stray(self, task_id: str, host_id: str) -> None:
        job = self._store.job(job_of_task(task_id) or 0)
        if job and job.has_task(task_id):
            self._backend.call(actions.KillTask(task_id, host_id))
        elif task_id not in self.unknown_tasks:
            self.unknown_tasks.add(task_id)
            log.warning(
                "task %s is not in the store, so is left running; see `gangline strays`", task_id
            )


def _final_states(jobs: Iterable[Job | None]) -> dict[int, State]:
    return {job.id: job.state for job in jobs if job and job.finished}


def _wait_for(future: Future[_T]) -> _T:
    try:
        return future.result(timeout=60)
    except TimeoutError:
        raise UnavailableError("the scheduler is not answering") from None
