"""The copies on the server's disk.

Each task has a folder, JOB/TASK. It has the same segment files as the sandbox, and two marks:
`complete` if nothing more will be copied, and `problem` with the cause of a gap.
"""

import contextlib
import logging
import os
import shutil
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gangline.framework.runtime.output.ledger import Ledger
from gangline.framework.runtime.output.task_output import TaskOutput
from gangline.protocol import sandbox_paths
from gangline.protocol.sandbox_paths import Segment

log = logging.getLogger(__name__)

_COMPLETE, _PROBLEM = "complete", "problem"


@dataclass(frozen=True, slots=True)
class Copy:
    """What the server had of a task's output at one moment."""

    sizes: Mapping[Segment, int] = field(default_factory=dict)
    complete: bool = False
    problem: str | None = None


class Copies:
    """Thread-safe. It keeps the ledger in step with the disk."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self.folder, self._ledger = folder, ledger
        self._guard = threading.Lock()
        self._locks = weakref.WeakValueDictionary[int, threading.Lock]()

    def look(self, output: TaskOutput) -> Copy:
        try:
            return _look(self._task_folder(output))
        except OSError as error:
            return Copy(problem=output.problem(f"cannot be read on the server: {error.strerror}"))

    def path(self, output: TaskOutput, segment: Segment) -> Path:
        return self._task_folder(output) / sandbox_paths.segment_name(*segment)

    def append(self, output: TaskOutput, segment: Segment, offset: int, data: bytes) -> bool:
        """False if the copy has been deleted since it ended at `offset`. Raises OSError."""
        folder = self._task_folder(output)
        with self._lock(output.job_id):
            if (folder / _COMPLETE).exists():
                return False
            folder.mkdir(parents=True, exist_ok=True)
            with self.path(output, segment).open("ab", buffering=0) as file:
                if file.tell() != offset:
                    return False
                while data:
                    written = file.write(data)
                    self._ledger.add(output.job_id, output.user, written)
                    data = data[written:]
        return True

    def trim(self, output: TaskOutput, segments: Iterable[Segment]) -> None:
        """Delete these segments. Raises OSError."""
        for path in (self.path(output, segment) for segment in segments):
            # If it is not found, the whole copy has just been deleted.
            with self._lock(output.job_id), contextlib.suppress(FileNotFoundError):
                size = path.stat().st_size
                path.unlink()
                self._ledger.add(output.job_id, output.user, -size)

    def mark(self, output: TaskOutput, complete: bool, problem: str | None) -> Copy:
        """Record how the copy stands, unless it is already complete, and return it."""
        with self._lock(output.job_id):
            copy = self.look(output)
            if copy.complete or (complete, problem) == (False, copy.problem):
                return copy
            self._ledger.add(output.job_id, output.user, 0)
            try:
                _mark(self._task_folder(output), complete, problem)
            except OSError as error:
                log.warning("cannot mark job %d's output: %s", output.job_id, error)
                complete = False
        return replace(copy, complete=complete, problem=problem)

    def count(self, job_id: int, user: str) -> bool:
        """Put a job's bytes in the ledger, and say if every copy is complete. Raises OSError."""
        with self._lock(job_id):
            copies = self._copies_of(job_id)
            size, complete = _size(copies), all(copy.complete for copy in copies)
            if size or not complete:
                self._ledger.set(job_id, user, size)
        return complete

    def delete(self, job_id: int, marks: Iterable[tuple[TaskOutput, str]] = ()) -> int:
        """Delete a job's copies but for these marks, and return their size. Raises OSError."""
        folder = self.folder / str(job_id)
        with self._lock(job_id):
            size = _size(self._copies_of(job_id))
            if folder.is_symlink():
                log.warning("%s was a link; what it led to is left: %s", folder, folder.readlink())
                folder.unlink()
            elif folder.exists():
                shutil.rmtree(folder)  # It follows no link.
            self._ledger.drop(job_id)
            for output, problem in marks:
                _mark(self._task_folder(output), complete=True, problem=problem)
        return size

    def _copies_of(self, job_id: int) -> list[Copy]:
        """Leaves out whatever is behind a link, which is not ours to count or delete."""
        folder = self.folder / str(job_id)
        if folder.is_symlink() or not folder.is_dir():
            return []
        with os.scandir(folder) as tasks:
            return [_look(task.path) for task in tasks if task.is_dir(follow_symlinks=False)]

    def _task_folder(self, output: TaskOutput) -> Path:
        return self.folder / f"{output.job_id}/{output.task.id}"

    def _lock(self, job_id: int) -> threading.Lock:
        """Held while a job's folder changes, and never while waiting for an agent."""
        with self._guard:
            return self._locks.setdefault(job_id, threading.Lock())


def _look(folder: Path | str) -> Copy:
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
    except FileNotFoundError:
        return Copy()
    sizes, problem = {}, None
    for name, entry in entries.items():
        with contextlib.suppress(FileNotFoundError):  # It has been deleted since it was listed.
            if segment := sandbox_paths.parse_segment_name(name):
                sizes[segment] = entry.stat().st_size
            elif name == _PROBLEM:
                problem = Path(entry).read_text(errors="replace") or None
    return Copy(dict(sorted(sizes.items())), _COMPLETE in entries, problem)


def _mark(folder: Path, complete: bool, problem: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if problem:
        (folder / _PROBLEM).write_text(problem, errors="replace")
    else:
        (folder / _PROBLEM).unlink(missing_ok=True)
    if complete:
        (folder / _COMPLETE).touch()


def _size(copies: Iterable[Copy]) -> int:
    return sum(sum(copy.sizes.values()) for copy in copies)
