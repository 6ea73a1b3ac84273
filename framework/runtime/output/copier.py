"""Bring the copy of a task's output up to date with its sandbox."""

import logging
import threading
import time
from collections.abc import Generator
from concurrent.futures import Future
from dataclasses import replace

from gangline.errors import ForbiddenError, UnavailableError
from gangline.framework.backends.base import Backend
from gangline.framework.runtime.output.agent_reader import SILENT, AgentError, AgentReader, Steps
from gangline.framework.runtime.output.copies import Copies, Copy
from gangline.framework.runtime.output.ledger import Ledger
from gangline.framework.runtime.output.task_output import TaskOutput
from gangline.framework.store.room import Room
from gangline.protocol import sandbox_paths
from gangline.protocol.sandbox_paths import Segment

log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_CLOSE_WITHIN_S = 1


class _SandboxGoneError(Exception):
    pass


class Copier:
    """Thread-safe."""

    def __init__(self, backend: Backend, copies: Copies, ledger: Ledger, room: Room) -> None:
        self._backend, self._copies, self._ledger, self._room = backend, copies, ledger, room
        self._lock = threading.Lock()
        self._readers: dict[str, AgentReader] = {}

    def refresh(self, output: TaskOutput) -> Future[Copy]:
        """Does not block. If copying fails, the result has the `problem`."""
        return self._reader(output).request(output)

    def is_late(self, output: TaskOutput) -> bool:
        """Whether its agent has taken so long that readers should make do with `late_copy`."""
        return self._reader(output).is_late(output)

    def late_copy(self, output: TaskOutput) -> Copy:
        copy = self._copies.look(output)
        problem = output.problem(f"may be missing: {SILENT}")
        return copy if copy.complete else replace(copy, problem=problem)

    def discard_source(self, output: TaskOutput) -> None:
        self._backend.discard_files(output.task, sandbox_paths.task_folder(output.task.id))

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_WITHIN_S
        for reader in self._readers.copy().values():
            reader.close(deadline)

    def _reader(self, output: TaskOutput) -> AgentReader:
        agent = output.task.agent
        with self._lock:
            if agent not in self._readers:
                self._readers[agent] = AgentReader(agent, self._refresh)
            return self._readers[agent]

    def _refresh(self, output: TaskOutput, reader: AgentReader) -> Steps:
        before = self._copies.look(output)
        if before.complete:
            return before
        complete, words = False, None
        try:
            complete = yield from self._copy_task(output, before, reader)
        except _SandboxGoneError:
            complete = output.ended
            words = (
                "may be missing: its agent no longer has the sandbox, "
                "which it has deleted or has lost by starting under a new id"
            )
        except AgentError as error:
            words = f"may be missing: {error}"
        except ForbiddenError as error:
            words = f"is not all copied: {error}"
        except UnavailableError:
            words = "is not all copied: the server's disk is full; ask an admin to free some room"
        except OSError as error:
            words = f"is not all copied: the server cannot write it: {error.strerror}"
        copy = self._copies.mark(output, complete, words and output.problem(words))
        if copy.problem not in (None, before.problem):
            log.warning("job %d: %s", output.job_id, copy.problem)
        if copy.complete:
            self.discard_source(output)
        return copy

    def _copy_task(
        self, output: TaskOutput, before: Copy, reader: AgentReader
    ) -> Generator[None, None, bool]:
        """Returns whether the copy is now complete."""
        try:
            folder = sandbox_paths.task_folder(output.task.id)
            files = reader.ask(self._backend.list_files, output.task, folder)
        except FileNotFoundError:
            if output.started or output.lost:
                raise _SandboxGoneError from None
            return output.ended
        sizes = {
            segment: min(size, sandbox_paths.SEGMENT_BYTES)
            for name, size in files.items()
            if (segment := sandbox_paths.parse_segment_name(name)) and segment[0] in output.ranks
        }
        kept = sandbox_paths.kept_segments([*sizes, *before.sizes])
        self._copies.trim(output, before.sizes.keys() - kept)
        whole = True
        for segment in sorted(sizes.keys() & kept):
            wanted = range(before.sizes.get(segment, 0), sizes[segment])
            while wanted and (size := self._copy_block(output, reader, segment, wanted)):
                wanted = wanted[size:]
                yield
            whole = whole and not wanted
        if output.ended and not whole:
            raise AgentError("its agent listed more of it than it then gave")
        return output.ended and (not output.lost or sandbox_paths.RESULT in files)

    def _copy_block(
        self, output: TaskOutput, reader: AgentReader, segment: Segment, wanted: range
    ) -> int:
        """Returns how many bytes were copied: none if the source or the copy has been deleted."""
        length = min(len(wanted), _BLOCK_BYTES, self._ledger.check_room(output.user))
        self._room.check(length)
        path = f"{sandbox_paths.task_folder(output.task.id)}/{sandbox_paths.segment_name(*segment)}"
        data = reader.ask(self._backend.read_file, output.task, path, wanted.start, length)
        return len(data) if data and self._copies.append(output, segment, wanted.start, data) else 0
