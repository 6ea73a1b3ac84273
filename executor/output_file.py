"""The file that a job's `--output` names."""

import errno
import fcntl
import os
import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from gangline.executor.backlog import Backlog
from gangline.executor.errors import TaskError
from gangline.protocol.executor_messages import Launch

# Python writes a line's text and its newline separately, so wait this long for the newline.
_HOLD_S = 0.2
_LONGEST_LINE_BYTES = 1 << 20
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
_PROGRESS_BREAKS = re.compile(rb"\r+(?=[^\r\n])")


class OutputFile:
    """Appends one rank's output to the file.

    If the rank has the file to itself, the file gets exactly what the rank printed. A shared file
    gets only whole lines, and each update of a progress bar becomes a separate line.
    """

    def __init__(self, descriptor: int, shared: bool) -> None:
        self._descriptor, self._shared = descriptor, shared
        self.backlog = Backlog(self._append)
        self._unfinished = b""
        self._is_progress = False
        self._shown = False
        """Whether `flush` has written a progress bar's last update and added a newline to it."""
        self.flush_at: float | None = None
        """When to call `flush`, on the monotonic clock."""

    def write(self, block: bytes) -> None:
        text = self._unfinished + block
        if self._shared:
            text = self._with_updates_as_lines(text)
        end = text.rfind(b"\n") + 1
        self.backlog.write(text[:end])
        self._unfinished = text[end:]
        if end:
            self.flush_at = None
        if len(self._unfinished) > _LONGEST_LINE_BYTES:
            self.flush()
        elif self._unfinished and (self._is_progress or not self._shared):
            self.flush_at = self.flush_at or time.monotonic() + _HOLD_S

    def flush(self) -> None:
        """Write the unfinished line too."""
        if not self._shared:
            self.backlog.write(self._unfinished)
        elif line := self._unfinished.rstrip(b"\r"):
            self.backlog.write(line + b"\n")
            self._shown = True
        self._unfinished, self.flush_at = b"", None

    def _with_updates_as_lines(self, text: bytes) -> bytes:
        if self._shown:
            text, self._shown = text.lstrip(b"\r").removeprefix(b"\n"), False
        _, line_end, last_line = text.rpartition(b"\n")
        self._is_progress = b"\r" in last_line or (self._is_progress and not line_end)
        return _PROGRESS_BREAKS.sub(
            lambda found: b"\n" if text[found.start() - 1 : found.start()].strip(b"\n") else b"",
            text,
        )

    def _append(self, data: bytes) -> int:
        self._lock(fcntl.LOCK_EX)
        try:
            return os.write(self._descriptor, data)
        finally:
            self._lock(fcntl.LOCK_UN)

    def _lock(self, operation: int) -> None:
        """On NFS, appends from several hosts overwrite each other unless the file is locked."""
        if self._shared:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(self._descriptor, operation)


def open_output_files(launch: Launch, home: str, cleanup: ExitStack) -> dict[int, OutputFile]:
    """Open each rank's file for appending, so that ranks and attempts can share one file."""
    if not launch.output:
        return {}
    is_gang = launch.world_size > 1 and not launch.script
    shared = is_gang and _path(launch, home, 0) == _path(launch, home, 1)
    shared |= launch.output_shared_with_other_jobs
    files = {}
    for rank in launch.ranks_with_command:
        path = _path(launch, home, rank)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, _APPEND | os.O_CREAT, 0o666)
        except OSError as error:
            raise _cannot_write(launch, path, error) from error
        cleanup.callback(os.close, descriptor)
        files[rank] = OutputFile(descriptor, shared)
    return files


def check_output_files(launch: Launch, home: str) -> None:
    """Raise what `open_output_files` would, but create nothing and look in no upload."""
    if not launch.output or _is_in_upload(launch):
        return
    for rank in launch.ranks_with_command:
        path = _path(launch, home, rank)
        try:
            if os.path.exists(path):
                os.close(os.open(path, _APPEND))
            elif number := _errno_of_creating(path):
                raise OSError(number, os.strerror(number))
        except OSError as error:
            raise _cannot_write(launch, path, error) from error


def _errno_of_creating(path: Path) -> int | None:
    folder = next(filter(os.path.lexists, path.absolute().parents))
    if not folder.is_dir():  # A file, or a link to a mount that is gone.
        return errno.ENOTDIR if folder.exists() and folder != path.parent else errno.EEXIST
    if os.access(folder, os.W_OK | os.X_OK, effective_ids=True):
        return None
    return errno.EROFS if os.statvfs(folder).f_flag & os.ST_RDONLY else errno.EACCES


def _path(launch: Launch, home: str, rank: int) -> Path:
    name = str(launch.output).format(job=launch.job_id, attempt=launch.attempt, rank=rank)
    return Path(home, name[2:]) if name.startswith("~/") else Path(launch.directory or ".", name)


def _is_in_upload(launch: Launch) -> bool:
    return bool(launch.upload_id) and not str(launch.output).startswith(("/", "~/"))


def _cannot_write(launch: Launch, path: Path, error: OSError) -> TaskError:
    message = f"cannot write --output {path}: {error.strerror}"
    return TaskError("job", message, same_everywhere=_is_in_upload(launch))
