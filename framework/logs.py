"""The scheduler's copy of ranks' output, which outlives the sandboxes that it comes from."""

import contextlib
import logging
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gangline import logfiles
from gangline.framework.backends.base import Backend
from gangline.framework.core.jobs import Job, Task
from gangline.views import LogChunk

log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_COMPLETE = "complete"

Cursor = dict[tuple[int, int], int]
"""How far a reader has got, by attempt and rank."""


class Logs:
    """A task's files are copied while someone reads them, and once more when the task has ended."""

    def __init__(self, folder: Path, backend: Backend) -> None:
        self._folder, self._backend = folder, backend
        self._pool = ThreadPoolExecutor(4, thread_name_prefix="logs")
        self._guard = threading.Lock()
        self._locks = weakref.WeakValueDictionary[str, threading.Lock]()

    def close(self) -> None:
        self._pool.shutdown()

    def keep(self, job: Job) -> None:
        """Copy, in the background, the output of an attempt that has ended."""
        if job.attempts and job.attempt.ended_at is not None:
            for task in job.attempt.tasks:
                self._pool.submit(self._keep, job.id, task)

    def read(self, job_id: int, attempt: int, task: Task, cursor: Cursor) -> Iterator[LogChunk]:
        """What has been copied beyond the cursor, which it moves."""
        for (rank, segment), path in sorted(_segments(self._task_folder(job_id, task)).items()):
            start = segment * logfiles.SEGMENT_BYTES
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                offset = start + file.seek(max(0, cursor.get((attempt, rank), 0) - start))
                while data := file.read(_BLOCK_BYTES):
                    yield LogChunk(attempt=attempt, rank=rank, offset=offset, data=data)
                    offset = cursor[attempt, rank] = offset + len(data)

    def refresh(self, job_id: int, task: Task) -> None:
        """Bring the copy up to date. Raises OSError."""
        folder = self._task_folder(job_id, task)
        with self._guard:
            lock = self._locks.setdefault(task.id, threading.Lock())
        with lock:
            if (folder / _COMPLETE).exists():
                return
            final = task.phase == "ended" and task.unreachable_at is None
            source = logfiles.task_folder(task.id)
            sizes = self._backend.list_files(task, source)
            folder.mkdir(parents=True, exist_ok=True)
            for name, size in sizes.items():
                if logfiles.parse_segment_name(name):
                    size = min(size, logfiles.SEGMENT_BYTES)
                    self._copy(task, f"{source}/{name}", folder / name, size)
            _trim(folder)
            if final:
                (folder / _COMPLETE).touch()

    def _keep(self, job_id: int, task: Task) -> None:
        try:
            self.refresh(job_id, task)
        except OSError as error:
            log.warning("cannot copy job %d's output from %s: %s", job_id, task.hostname, error)

    def _copy(self, task: Task, source: str, target: Path, size: int) -> None:
        with target.open("ab") as copy:
            while (left := size - copy.tell()) > 0:
                data = self._backend.read_file(task, source, copy.tell(), min(left, _BLOCK_BYTES))
                if not copy.write(data):
                    return

    def _task_folder(self, job_id: int, task: Task) -> Path:
        return self._folder / str(job_id) / task.id


def _segments(folder: Path) -> dict[tuple[int, int], Path]:
    return {key: p for p in folder.glob("*") if (key := logfiles.parse_segment_name(p.name))}


def _trim(folder: Path) -> None:
    segments = _segments(folder)
    newest = dict(sorted(segments))
    for (rank, segment), path in segments.items():
        if 0 < segment <= newest[rank] - logfiles.TAIL_SEGMENTS:
            path.unlink()
