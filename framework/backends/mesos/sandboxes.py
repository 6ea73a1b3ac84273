"""Read the executors' sandboxes, through their agents' operator API."""

import base64
import contextlib
from collections.abc import Callable

from addict import Dict

from gangline.framework.backends.mesos.operator_api import operator_call
from gangline.framework.backends.mesos.settings import Credential
from gangline.framework.core.state.jobs import TaskHandle
from gangline.protocol import codec, sandbox_paths
from gangline.protocol.executor_messages import Report


class Sandboxes:
    """Thread-safe. Every method waits for an agent, and raises OSError if it does not answer."""

    def __init__(self, credential: Credential | None, framework_id: Callable[[], str]) -> None:
        self._credential, self._framework_id = credential, framework_id
        self._earlier_frameworks: dict[str, str] = {}
        """By executor, for those that ran before Mesos removed our framework."""

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        """Raises FileNotFoundError also if the agent has a new id: it serves no older sandbox."""
        try:
            reply = self._call(task.agent, task.executor_id, "LIST_FILES", folder)
        except FileNotFoundError:
            if not self._find_earlier_framework(task):
                raise
            reply = self._call(task.agent, task.executor_id, "LIST_FILES", folder)
        return {file.path.rpartition("/")[2]: int(file.size) for file in reply.file_infos}

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        return self._read(task.agent, task.executor_id, path, offset=offset, length=length)

    def saved_result(self, agent: str, executor_id: str, task_id: str) -> Report:
        """The last report that an executor saved for a task. Raises ValueError if there is none."""
        path = f"{sandbox_paths.task_folder(task_id)}/{sandbox_paths.RESULT}"
        return codec.decode(self._read(agent, executor_id, path, offset=0), Report)

    def _find_earlier_framework(self, task: TaskHandle) -> bool:
        try:
            reply = operator_call(task.agent, self._credential, "GET_EXECUTORS")
        except FileNotFoundError:
            raise OSError("its API is not being served") from None  # as while the agent starts
        for info in (each.executor_info for each in (*reply.executors, *reply.completed_executors)):
            framework = info.framework_id.value
            if info.executor_id.value == task.executor_id and framework != self._framework_id():
                self._earlier_frameworks[task.executor_id] = framework
                return True
        return False

    def _read(self, agent: str, executor_id: str, path: str, **arguments: int) -> bytes:
        with contextlib.suppress(FileNotFoundError):  # A missing file reads as empty.
            reply = self._call(agent, executor_id, "READ_FILE", path, **arguments)
            return base64.b64decode(reply.data or "")
        return b""

    def _call(self, agent: str, executor_id: str, kind: str, path: str, **arguments: int) -> Dict:
        framework = self._earlier_frameworks.get(executor_id) or self._framework_id()
        path = f"/frameworks/{framework}/executors/{executor_id}/runs/latest/{path}"
        return operator_call(agent, self._credential, kind, path=path, **arguments)
