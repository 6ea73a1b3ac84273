from typing import Literal

from gangline.protocol.executor_messages import Failure


class TaskError(Exception):
    """The ranks cannot start.

    The fault "cluster" sends the job back to the queue. The fault "job" fails it, unless another
    host has what this one lacks, which start checks find out. A failure that they would not
    reproduce must be marked `same_everywhere`, or this host would be blamed for it.
    """

    def __init__(
        self,
        fault: Literal["job", "cluster"],
        message: str,
        exit_code: int | None = None,
        *,
        same_everywhere: bool = False,
        filled_devices: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.failure = Failure(
            fault=fault,
            message=message,
            exit_code=exit_code,
            filled_devices=filled_devices or {},
            could_not_start=fault == "job" and not same_everywhere,
        )

    @classmethod
    def of(cls, failure: Failure) -> "TaskError":
        """For a failure that a child process has reported."""
        error = cls("cluster", failure.message)
        error.failure = failure
        return error
