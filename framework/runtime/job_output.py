"""The scheduler's copy of the ranks' output, kept after the agents delete their sandboxes."""

import contextlib
import logging
import shutil
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gangline.errors import UnavailableError
from gangline.framework.backends.base import Backend
from gangline.framework.core.state.jobs import Attempt, Job, TaskHandle
from gangline.framework.store.database import Store
from gangline.framework.worker import Worker
from gangline.protocol import sandbox_paths
from gangline.protocol.api_types import LogChunk

log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_COMPLETE = "complete"
_EXPIRE_EVERY_S, _CATCH_UP_S = 3600, 2 * 3600
# The next gang is being launched just as one ends, and copying would compete with that.
_COPY_AFTER_S = 0.5

Cursor = dict[tuple[int, int], int]
"""For each (attempt, rank), the byte offset up to which a client has read."""


@dataclass(frozen=True)
class TaskOutput:
    """What other threads need to know of a task, to copy and read its output."""

    job_id: int
    attempt: int
    ranks_in_gang: int
    task: TaskHandle
    final: bool
    """The task is known to have ended, so it will print no more."""


def outputs_of(job_id: int, attempts: Iterable[Attempt]) -> list[TaskOutput]:
    outputs = []
    for attempt in attempts:
        ranks = sum(task.ranks for task in attempt.tasks)
        for task in attempt.tasks:
            final = task.phase == "ended" and task.unreachable_at is None
            outputs.append(TaskOutput(job_id, attempt.number, ranks, task.handle, final))
    return outputs


class JobOutput:
    """A task's files are copied while someone reads them, and once more when the task has ended."""

    def __init__(self, folder: Path, backend: Backend, store: Store, keep_s: float) -> None:
        self._folder, self._backend, self._store = folder, backend, store
        self.keep_s = keep_s
        self._expirer = Worker("log-expiry", self._expire, _EXPIRE_EVERY_S)
        self._pool = ThreadPoolExecutor(4, thread_name_prefix="logs")
        self._closing = threading.Event()
        self._guard = threading.Lock()
        self._locks = weakref.WeakValueDictionary[str, threading.Lock]()

    def start(self) -> None:
        self._expirer.submit(self._expire)

    def close(self) -> None:
        self._closing.set()
        self._expirer.stop()
        self._pool.shutdown(cancel_futures=True)

    def expired(self, job: Job) -> bool:
        return job.ended_at is not None and job.ended_at < time.time() - self.keep_s

    def keep(self, job: Job) -> None:
        """Copy, in the background, the output of an attempt that has ended."""
        if job.attempts and job.attempt.ended_at is not None:
            for output in outputs_of(job.id, [job.attempt]):
                self._pool.submit(self._keep, output, time.monotonic() + _COPY_AFTER_S)

    def chunks(
        self, outputs: Sequence[TaskOutput], cursor: Cursor, tail: int | None
    ) -> Iterator[LogChunk]:
        """Yield the output after `cursor`, and advance `cursor` past it."""
        if tail is not None:
            for output in outputs:
                yield from self._refresh_or_explain(output)
            yield from self._skip_to_tail(outputs, cursor, tail)
        for output in outputs:
            if tail is None:
                yield from self._refresh_or_explain(output)
            yield from self._read(output, cursor)

    def _refresh(self, output: TaskOutput) -> None:
        """Bring the copy up to date. Raises OSError."""
        task, folder = output.task, self._task_folder(output)
        with self._guard:
            lock = self._locks.setdefault(task.id, threading.Lock())
        with lock:
            if (folder / _COMPLETE).exists():
                return
            source = sandbox_paths.task_folder(task.id)
            sizes = self._backend.list_files(task, source)
            folder.mkdir(parents=True, exist_ok=True)
            for name, size in sizes.items():
                if sandbox_paths.parse_segment_name(name):
                    size = min(size, sandbox_paths.SEGMENT_BYTES)
                    self._copy(task, f"{source}/{name}", folder / name, size)
            _trim(folder)
            if output.final:
                (folder / _COMPLETE).touch()
                self._backend.discard_files(task, source)

    def _refresh_or_explain(self, output: TaskOutput) -> Iterator[LogChunk]:
        try:
            self._refresh(output)
        except OSError as error:
            problem = f"output from {output.task.hostname} may be missing: {error}"
            yield LogChunk(attempt=output.attempt, problem=problem)

    def _read(self, output: TaskOutput, cursor: Cursor) -> Iterator[LogChunk]:
        number, ranks = output.attempt, output.ranks_in_gang
        for (rank, segment), path in sorted(_segments(self._task_folder(output)).items()):
            start = segment * sandbox_paths.SEGMENT_BYTES
            # A segment may have been trimmed since it was listed.
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                offset = start + file.seek(max(0, cursor.get((number, rank), 0) - start))
                while data := file.read(_BLOCK_BYTES):
                    yield LogChunk(attempt=number, rank=rank, offset=offset, data=data, ranks=ranks)
                    offset = cursor[number, rank] = offset + len(data)

    def _skip_to_tail(
        self, outputs: Sequence[TaskOutput], cursor: Cursor, tail: int
    ) -> Iterator[LogChunk]:
        """Move `cursor` to each rank's last `tail` lines, which may begin in an earlier attempt."""
        lines_left: dict[int, int] = {}
        for output in reversed(outputs):
            by_rank: dict[int, dict[int, Path]] = {}
            for (rank, segment), path in _segments(self._task_folder(output)).items():
                by_rank.setdefault(rank, {})[segment] = path
            for rank, paths in by_rank.items():
                offset, lines_left[rank] = _tail_start(paths, lines_left.get(rank, tail))
                cursor[output.attempt, rank] = offset
                yield LogChunk(attempt=output.attempt, rank=rank, offset=offset, skipped=True)

    def _expire(self) -> None:
        """Delete expired output, and retry copies missed because of a crash or an absent agent."""
        # This runs every hour, so a failed run is simply tried again.
        with contextlib.suppress(UnavailableError, OSError):
            for folder in self._folder.iterdir():
                if folder.name.isdecimal() and folder.stat().st_mtime < time.time() - self.keep_s:
                    job = self._store.job(int(folder.name))
                    if job and self.expired(job):
                        shutil.rmtree(folder)
            for job in self._store.jobs_ended_since(time.time() - min(self.keep_s, _CATCH_UP_S)):
                self.keep(job)

    def _keep(self, output: TaskOutput, not_before: float) -> None:
        self._closing.wait(not_before - time.monotonic())
        try:
            self._refresh(output)
        except OSError as error:
            host = output.task.hostname
            log.warning("cannot copy job %d's output from %s: %s", output.job_id, host, error)

    def _copy(self, task: TaskHandle, source: str, target: Path, size: int) -> None:
        with target.open("ab") as copy:
            while (left := size - copy.tell()) > 0:
                data = self._backend.read_file(task, source, copy.tell(), min(left, _BLOCK_BYTES))
                if not copy.write(data):
                    return

    def _task_folder(self, output: TaskOutput) -> Path:
        return self._folder / str(output.job_id) / output.task.id


def _segments(folder: Path) -> dict[tuple[int, int], Path]:
    return {key: p for p in folder.glob("*") if (key := sandbox_paths.parse_segment_name(p.name))}


def _tail_start(segments: dict[int, Path], lines: int) -> tuple[int, int]:
    """Return the offset at which a rank's last `lines` lines begin, and how many are missing."""
    is_last = True
    for segment, path in sorted(segments.items(), reverse=True):
        start = segment * sandbox_paths.SEGMENT_BYTES
        with contextlib.suppress(FileNotFoundError):  # It has just been trimmed.
            if not lines:
                return start + path.stat().st_size, 0
            data = path.read_bytes()
            # A newline at the very end of the output does not start another line.
            end = len(data) - is_last
            is_last = is_last and not data
            while (end := data.rfind(b"\n", 0, end)) >= 0:
                if not (lines := lines - 1):
                    return start + end + 1, 0
    return 0, lines if is_last else lines - 1


def _trim(folder: Path) -> None:
    segments = _segments(folder)
    newest = dict(sorted(segments))
    for (rank, segment), path in segments.items():
        if 0 < segment <= newest[rank] - sandbox_paths.TAIL_SEGMENTS:
            path.unlink()
