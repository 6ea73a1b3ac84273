"""Fetch a job's uploaded folder from the scheduler.

The upload travels in Mesos framework messages, the only channel to the scheduler that every agent
has. These messages can be lost, so the executor repeats each request until the piece arrives.
"""

import errno
import hashlib
import itertools
import os
import queue
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from gangline.executor.errors import TaskError
from gangline.executor.identity import Identity, acting_as
from gangline.executor.inbox import Inbox, Link, Message
from gangline.protocol import archive, sandbox_paths
from gangline.protocol.executor_messages import Fetch, Piece
from gangline.units import listed

_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 30
_MAX_FILES_NAMED = 3
_HOST_FAULT_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class Download:
    def __init__(
        self, task_id: str, upload_id: str, identity: Identity | None, inbox: Inbox, link: Link
    ) -> None:
        self._identity = identity
        self._folder = Path(sandbox_paths.upload_folder(task_id)).absolute()
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._task_id, self._upload_id, self._inbox, self._link = task_id, upload_id, inbox, link
        # The interval doubles with each retry, so that many hosts cannot overload the scheduler.
        self._retry_interval_s = _FIRST_RETRY_S

    def unpack(self, is_stop: Callable[[Message], bool]) -> Path | None:
        """Fetch and unpack the upload. Return its folder, or None if the task was stopped first."""
        folder = self._folder
        try:
            folder.mkdir(parents=True)
            folder.chmod(0o700)
            if self._identity:
                os.chown(folder, self._identity.uid, self._identity.gid)
            with tempfile.TemporaryFile(dir=folder.parent) as packed:
                if not self._fetch(packed, is_stop):
                    return None
                with acting_as(self._identity):
                    self._stamps = {path: _stamp(path) for path in archive.unpack(packed, folder)}
        except (OSError, ValueError) as error:
            hosts_fault = isinstance(error, OSError) and error.errno in _HOST_FAULT_ERRNOS
            message = f"cannot unpack the upload in the sandbox: {error}"
            if hosts_fault:
                raise TaskError("cluster", message) from error
            raise TaskError("job", message, same_everywhere=True) from error
        return folder

    def note_on_written_files(self) -> str | None:
        with acting_as(self._identity):
            paths = list(itertools.islice(self._written_files(), _MAX_FILES_NAMED + 1))
        if not paths:
            return None
        names = [str(path.relative_to(self._folder))[:200] for path in paths]
        if len(names) > _MAX_FILES_NAMED:
            names[-1] = "more"
        return (
            f"the job wrote {listed(names)} in its copy of the upload, which is discarded when an "
            "attempt ends; write what must last to an absolute path"
        )

    def _written_files(self) -> Iterator[Path]:
        for folder, subfolders, names in os.walk(self._folder):
            # These folders are generated, so losing them does not deserve a warning.
            subfolders[:] = sorted(set(subfolders) - {"__pycache__", ".venv"})
            for path in (Path(folder, name) for name in sorted(names)):
                with suppress(OSError):  # Skip a file that the job's user cannot access.
                    if not path.is_symlink() and _stamp(path) != self._stamps.get(path):
                        yield path

    def discard(self) -> None:
        """Delete the unpacked files to free the disk, except those that the ranks changed."""
        with acting_as(self._identity):
            for path, stamp in self._stamps.items():
                # The ranks may have removed the file. If not, it goes when the sandbox is deleted.
                with suppress(OSError):
                    if _stamp(path) == stamp:
                        path.unlink()

    def _fetch(self, packed: IO[bytes], is_stop: Callable[[Message], bool]) -> bool:
        digest = hashlib.sha256()
        while digest.hexdigest() != self._upload_id:
            data = self._piece(packed.tell(), is_stop)
            if data is None:
                return False
            if not data:
                message = "the server has lost the job's upload; submit it anew"
                raise TaskError("job", message, same_everywhere=True)
            packed.write(data)
            digest.update(data)
        packed.seek(0)
        return True

    def _piece(self, offset: int, is_stop: Callable[[Message], bool]) -> bytes | None:
        asked = Fetch(task_id=self._task_id, upload_id=self._upload_id, offset=offset)
        self._link.send_unreliable(asked)
        while True:
            try:
                message = self._inbox.get(timeout=self._retry_interval_s)
            except queue.Empty:
                self._retry_interval_s = min(2 * self._retry_interval_s, _LONGEST_RETRY_S)
                self._link.send_unreliable(asked)
                continue
            if isinstance(message, Piece):
                if (message.task_id, message.offset) == (self._task_id, offset):
                    return message.data
            elif is_stop(message):
                return None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns
