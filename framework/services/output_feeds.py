"""Watch a running job for all of its followers at once. API thread only.

A feed looks at the job when the scheduler says that it has changed, and keeps its tasks' copies up
to date. It holds no output and knows no follower: each reads the copies at its own pace.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from gangline.errors import GanglineError, UnavailableError
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.output.copies import Copy
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.output.task_output import TaskOutput, outputs_of
from gangline.framework.services.job_lookup import JobLookup

log = logging.getLogger(__name__)

_T = TypeVar("_T")
# The polling interval while output is arriving, and the longest one when it is not.
_BUSY_S, _QUIET_S = 0.05, 0.5
# Intervals grow with the load, so that following takes a bounded share of the server's cpu.
_PER_FOLLOWER_S, _PER_FEED_S, _MOST_FOR_LOAD_S = 0.004, 0.01, 2
_PER_TASK_S = 0.005
_BETWEEN_LOOKS_PER_TASK_S = 0.001
_LOOK_EVERY_S = 5
_LAPSE_S = 3
_CHECK_LATE_S = 0.25


class Run(Protocol):
    def __call__(self, call: Callable[[], _T], /) -> Awaitable[_T]:
        """Make a blocking call on one of a user's threads."""


@dataclass(frozen=True)
class JobTasks:
    """As much of a job as reading its output needs."""

    id: int
    finished: bool
    outputs: list[TaskOutput]

    @classmethod
    def of(cls, job: Job) -> "JobTasks":
        return cls(job.id, job.finished, outputs_of(job))


async def refreshed(
    logs: JobOutput, run: Run, output: TaskOutput, refresh: Future[Copy]
) -> Copy | None:
    """Wait a moment for a refresh. None means that it is under way, and worth waiting for."""
    if not (refresh.done() or logs.copier.is_late(output)):
        waiter = asyncio.wrap_future(refresh)
        try:
            await asyncio.wait([waiter], timeout=_CHECK_LATE_S)
        finally:
            waiter.cancel()
    if refresh.done():
        return refresh.result()
    if logs.copier.is_late(output):
        return await run(partial(logs.copier.late_copy, output))
    return None


class Feeds:
    def __init__(self, lookup: JobLookup, logs: JobOutput) -> None:
        self.lookup, self.logs = lookup, logs
        self.followers = 0
        """Those that are waiting for a feed. One that waits for its client is not counted."""
        self._by_job: dict[int, Feed] = {}

    def of(self, job: JobTasks, run: Run) -> "Feed":
        if job.id not in self._by_job:
            self._by_job[job.id] = Feed(self, job, run)
        return self._by_job[job.id]

    def forget(self, feed: "Feed") -> None:
        del self._by_job[feed.job.id]

    @property
    def pause_s(self) -> float:
        load_s = self.followers * _PER_FOLLOWER_S + len(self._by_job) * _PER_FEED_S
        return min(load_s, _MOST_FOR_LOAD_S)


class Feed:
    """It ends when the job does, or soon after followers cease to `wait` for it."""

    def __init__(self, feeds: Feeds, job: JobTasks, run: Run) -> None:
        self._feeds, self._logs, self._run = feeds, feeds.logs, run
        self.job = job
        self.copies: dict[TaskOutput, Copy] = {}
        """A task that has ended is left out until its agent has been asked for the rest."""
        self.news = asyncio.Event()
        """Set, and replaced, when `job` or `copies` changes."""
        self.ended = asyncio.Event()
        self._error: GanglineError | None = None
        self._wanted_at = time.monotonic()
        self._polls: dict[TaskOutput, asyncio.Task[None]] = {}
        self._task = asyncio.create_task(self._watch())

    async def wait(self, news: asyncio.Event) -> None:
        """Wait for that news, or until a keep-alive is due."""
        self._wanted_at = time.monotonic()
        self._feeds.followers += 1
        try:
            pause_s = self._feeds.pause_s
            await _set_within(self.ended, pause_s)
            await _set_within(news, _QUIET_S - pause_s)
        finally:
            self._feeds.followers -= 1
        if self._error:
            raise self._error

    async def _watch(self) -> None:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The API has stopped.
                loop.call_soon_threadsafe(changed.set)

        try:
            with self._logs.watching(self.job.id, wake):
                while time.monotonic() - self._wanted_at < _LAPSE_S:
                    changed.clear()
                    self.job = await self._run(self._look)
                    if self.job.finished:
                        return
                    self._follow_tasks()
                    await asyncio.sleep(len(self.job.outputs) * _BETWEEN_LOOKS_PER_TASK_S)
                    await _set_within(changed, _LOOK_EVERY_S)
        except GanglineError as error:
            self._error = error
        finally:
            for poll in self._polls.values():
                poll.cancel()
            self._feeds.forget(self)
            self.ended.set()
            self.news.set()

    def _look(self) -> JobTasks:
        return self._feeds.lookup.read(self.job.id, lambda job, _: JobTasks.of(job))

    def _follow_tasks(self) -> None:
        outputs = set(self.job.outputs)
        for output in self._polls.keys() - outputs:
            self._polls.pop(output).cancel()
            self.copies.pop(output, None)
        for output in outputs - self._polls.keys():
            self._polls[output] = asyncio.create_task(self._poll(output))
            self._polls[output].add_done_callback(self._end_if_failed)

    def _end_if_failed(self, poll: asyncio.Task[None]) -> None:
        """Its followers then reconnect, to a new feed."""
        if not poll.cancelled() and (error := poll.exception()):
            log.error("cannot follow job %d's output", self.job.id, exc_info=error)
            self._error = UnavailableError("cannot follow the output; see the server's log")
            self._task.cancel()

    async def _poll(self, output: TaskOutput) -> None:
        stored = await self._run(partial(self._logs.copies.look, output))
        if stored.complete:
            self._publish(output, stored)
            return
        if not output.ended:  # Its stored problem may be over.
            self._publish(output, Copy(stored.sizes))
        pause_s = _BUSY_S
        while True:
            refresh = self._logs.copier.refresh(output)
            while not (copy := await refreshed(self._logs, self._run, output, refresh)):
                pass
            pause_s = _BUSY_S if self._publish(output, copy) else min(pause_s * 1.2, _QUIET_S)
            if copy.complete:
                return
            await asyncio.sleep(max(pause_s, self._feeds.pause_s, len(self._polls) * _PER_TASK_S))

    def _publish(self, output: TaskOutput, copy: Copy) -> bool:
        """Returns whether the copy has changed."""
        if changed := copy != self.copies.get(output):
            self.copies[output] = copy
            self.news.set()
            self.news = asyncio.Event()
        return changed


async def _set_within(event: asyncio.Event, timeout_s: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
