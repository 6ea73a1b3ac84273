"""Commit the scheduler's changes on a thread of their own, so that scheduling never waits."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gangline.errors import UnavailableError
from gangline.framework.core.state.jobs import Job
from gangline.framework.store.database import Record, Store
from gangline.framework.worker import Worker

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_RETRY_S = 1


@dataclass(slots=True)
class _Step:
    on_disk: Callable[[], Any] | None
    then: Callable[[Any], object]
    result: Any = None


@dataclass(slots=True)
class _Commit:
    jobs: dict[int, Job] = field(default_factory=dict)
    secrets: dict[int, Mapping[str, str]] = field(default_factory=dict)
    steps: list[_Step] = field(default_factory=list)
    requests: list[tuple[Callable[[], Any], Callable[[Future[Any]], object]]] = field(
        default_factory=list
    )

    @property
    def needs_disk(self) -> bool:
        return bool(self.jobs or self.requests or any(step.on_disk for step in self.steps))


class Commits:
    """One commit is under way at a time, and changes made meanwhile gather for the next.

    A commit saves the changed jobs, and then does its steps and its requests. So a step never acts
    on an unsaved change, and what a request reads is either current or found in `unsaved_job`.

    Scheduler thread only, except for `error` and `waited_s`. Each `on_disk` runs on the writer's
    thread, and each `then` on the scheduler's.
    """

    def __init__(self, store: Store, on_scheduler: Callable[[Callable[[], None]], None]) -> None:
        self._store, self._on_scheduler = store, on_scheduler
        self._writer = Worker("store-writer")
        self._next, self._under_way = _Commit(), _Commit()
        self._began_at: float | None = None
        self._retry_at = 0.0
        self.error: str | None = None
        """Why the last commit failed. It is tried again every second."""

    def close(self) -> None:
        self._writer.stop()

    @property
    def under_way(self) -> bool:
        return self._began_at is not None

    @property
    def waited_s(self) -> float:
        """How long the commit that is under way has taken so far."""
        began_at = self._began_at
        return 0 if began_at is None else time.monotonic() - began_at

    @property
    def has_unsaved_jobs(self) -> bool:
        return bool(self._next.jobs or self._under_way.jobs)

    @property
    def jobs_for_next(self) -> int:
        return len(self._next.jobs)

    def unsaved_job(self, job_id: int) -> Job | None:
        return self._next.jobs.get(job_id) or self._under_way.jobs.get(job_id)

    def unsaved_jobs(self) -> Collection[Job]:
        return (self._under_way.jobs | self._next.jobs).values()

    def save(self, job: Job) -> None:
        self._next.jobs[job.id] = job

    def save_secrets(self, job_id: int, values: Mapping[str, str]) -> None:
        """In the same transaction as the job's changes."""
        self._next.secrets[job_id] = values

    def after(self, then: Callable[[], object]) -> None:
        """Add a step that only waits for the changes and the steps before it."""
        self._next.steps.append(_Step(None, lambda _: then()))

    def step(self, on_disk: Callable[[], _T], then: Callable[[_T], object]) -> None:
        """While `on_disk` raises UnavailableError it is tried again, and later steps wait."""
        self._next.steps.append(_Step(on_disk, then))

    def request(self, on_disk: Callable[[], _T], then: Callable[[Future[_T]], object]) -> None:
        """This is tried once. `then` gets its result, its error, or the error of the commit."""
        self._next.requests.append((on_disk, then))

    def start(self) -> None:
        """Begin the next commit, unless one is under way or it is too soon to try again."""
        if self.under_way or (time.monotonic() < self._retry_at and not self._next.requests):
            return
        commit, self._next = self._next, _Commit()
        if not commit.needs_disk:
            self._finish(commit, len(commit.steps), None, [])
            return
        self._under_way, self._began_at = commit, time.monotonic()
        records = [Record.of(job) for job in commit.jobs.values()]
        self._writer.submit(partial(self._write, commit, records))

    def _write(self, commit: _Commit, records: list[Record]) -> None:
        """Writer thread only."""
        steps_done, failure = None, None
        try:
            if records:
                self._store.save_jobs(records, commit.secrets)
            steps_done = 0
            for step in commit.steps:
                step.result = step.on_disk and step.on_disk()
                steps_done += 1
        except Exception as error:
            failure = error
        outcomes = [_outcome(on_disk, failure) for on_disk, _ in commit.requests]
        self._on_scheduler(partial(self._finish, commit, steps_done, failure, outcomes))

    def _finish(
        self,
        commit: _Commit,
        steps_done: int | None,
        failure: Exception | None,
        outcomes: list[Future[Any]],
    ) -> None:
        """`steps_done` is None if not even the jobs were saved."""
        if failure and not isinstance(failure, UnavailableError):
            raise failure
        self._under_way, self._began_at = _Commit(), None
        self._note(failure)
        if steps_done is None:
            self._next.jobs = commit.jobs | self._next.jobs
            self._next.secrets = commit.secrets | self._next.secrets
        self._next.steps[:0] = commit.steps[steps_done or 0 :]
        for step in commit.steps[: steps_done or 0]:
            step.then(step.result)
        for (_, then), outcome in zip(commit.requests, outcomes, strict=True):
            then(outcome)

    def _note(self, failure: Exception | None) -> None:
        if failure and not self.error:
            log.error("%s; running jobs go on, and none starts until this is mended", failure)
        elif self.error and not failure:
            log.info("the store works again")
        self.error = str(failure) if failure else None
        self._retry_at = time.monotonic() + _RETRY_S if failure else 0


def _outcome(on_disk: Callable[[], _T], failure: Exception | None) -> Future[_T]:
    outcome = Future[_T]()
    if failure:
        outcome.set_exception(UnavailableError(str(failure)))
        return outcome
    try:
        outcome.set_result(on_disk())
    except Exception as error:
        outcome.set_exception(error)
    return outcome
