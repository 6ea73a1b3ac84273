from typing import Literal

from gangline.protocol.executor_messages import Failure


class TaskError(Exception):
    """The ranks cannot start.

    The fault "job" fails the job. The fault "cluster" sends it back to the queue.
    """

    def __init__(
        self, fault: Literal["job", "cluster"], message: str, exit_code: int | None = None
    ) -> None:
        super().__init__(message)
        self.failure = Failure(fault=fault, message=message, exit_code=exit_code)
