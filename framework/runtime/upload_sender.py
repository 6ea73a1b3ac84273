"""Send executors the pieces of uploads, reading them on a thread of their own."""

from gangline.framework.backends.base import Backend
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.worker import Worker
from gangline.protocol.executor_messages import Fetch


class UploadSender:
    def __init__(self, uploads: Uploads, backend: Backend) -> None:
        self._uploads, self._backend = uploads, backend
        self._reader = Worker("upload-pieces")

    def close(self) -> None:
        self._reader.stop()

    def send(self, task: TaskHandle, user: str, fetch: Fetch) -> None:
        self._reader.submit(lambda: self._backend.tell(task, self._uploads.piece(user, fetch)))
