"""`gangline exec` on an executor of release fd31358, which has no SSH server.

Its command goes as a framework message, and its output comes back through the sandbox. This module,
the `Exec` message and their uses can go once no such executor needs to be supported.
"""

import secrets
from collections.abc import Sequence

from gangline.errors import UnavailableError
from gangline.framework.backends.base import Backend
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.protocol import codec, sandbox_paths
from gangline.protocol.executor_messages import Exec, ExecChunk

_BLOCK_BYTES = 1 << 20


class ExecSession:
    """One command, run in a rank's environment.

    The first call of `renew` starts the command. The executor stops it soon after the calls cease.
    """

    def __init__(
        self,
        loop: SchedulerLoop,
        backend: Backend,
        task: TaskHandle,
        rank: int,
        command: Sequence[str],
    ) -> None:
        self._loop, self._backend, self._task = loop, backend, task
        self._message = Exec(
            task_id=self._task.id, exec_id=secrets.token_hex(8), rank=rank, command=tuple(command)
        )
        self._offset, self._partial, self._live = 0, b"", True

    def renew(self) -> None:
        self._loop.query(self._tell)

    def read(self) -> list[ExecChunk]:
        """Return the output since the last call. The command's final chunk has its exit code."""
        # Check this first: if the task had already ended, the read below gets all its output.
        live = self._live
        try:
            chunks = [codec.decode(line, ExecChunk) for line in self._whole_lines()]
        except (OSError, ValueError) as error:
            raise UnavailableError(f"cannot read from {self._task.hostname}: {error}") from error
        if not (chunks or live):
            raise UnavailableError(f"rank {self._message.rank} has ended")
        return chunks

    def _whole_lines(self) -> list[bytes]:
        """Read until there is a whole line. An agent returns at most 64 KiB per read."""
        folder = sandbox_paths.task_folder(self._task.id)
        path = f"{folder}/{sandbox_paths.exec_name(self._message.exec_id)}"
        lines: list[bytes] = []
        while not lines and (
            data := self._backend.read_file(self._task, path, self._offset, _BLOCK_BYTES)
        ):
            self._offset += len(data)
            *lines, self._partial = (self._partial + data).split(b"\n")
        return lines

    def _tell(self, core: Scheduler) -> None:
        self._live = core.live_task(self._task.id) is not None
        if self._live:
            self._backend.tell(self._task, self._message)
