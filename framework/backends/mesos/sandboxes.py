"""Read the executors' sandboxes, through their agents' operator API."""

import base64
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

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        files = self._call(task.agent, task.executor_id, "LIST_FILES", folder).file_infos
        return {file.path.rpartition("/")[2]: int(file.size) for file in files}

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        reply = self._call(
            task.agent, task.executor_id, "READ_FILE", path, offset=offset, length=length
        )
        return base64.b64decode(reply.data or "")

    def saved_result(self, agent: str, executor_id: str, task_id: str) -> Report:
        """The last report that an executor saved for a task. Raises ValueError if there is none."""
        path = f"{sandbox_paths.task_folder(task_id)}/{sandbox_paths.RESULT}"
        reply = self._call(agent, executor_id, "READ_FILE", path, offset=0)
        return codec.decode(base64.b64decode(reply.data or ""), Report)

    def _call(self, agent: str, executor_id: str, kind: str, path: str, **arguments: int) -> Dict:
        path = f"/frameworks/{self._framework_id()}/executors/{executor_id}/runs/latest/{path}"
        try:
            return operator_call(agent, self._credential, kind, path=path, **arguments)
        except FileNotFoundError:
            return Dict()
