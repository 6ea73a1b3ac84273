"""Find before the barrier what would otherwise fail on this host after the others have started."""

import os
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

from gangline.executor.errors import TaskError
from gangline.messages import Launch


def check_command(launch: Launch, path: str) -> None:
    directory = launch.directory or "."
    if not os.path.isdir(directory) or not os.access(directory, os.X_OK, effective_ids=True):
        raise TaskError(
            "job",
            f"the directory {directory} does not exist there or cannot be entered; submit from "
            "a shared file system, or choose another with --directory",
        )
    program = launch.command[0]
    if "/" in program:
        found = shutil.which(os.path.join(directory, program))
    else:
        folders = (os.path.join(directory, folder) for folder in path.split(os.pathsep))
        found = shutil.which(program, path=os.pathsep.join(folders))
    if not found:
        raise TaskError("job", f"{program}: command not found, or not executable", exit_code=127)


def check_worker_ports(launch: Launch) -> None:
    for rank in launch.ranks if launch.workers else ():
        port = int(launch.workers[rank].rpartition(":")[2])
        try:
            socket.create_server(("", port)).close()  # TensorFlow listens on every address.
        except OSError as error:
            raise TaskError("cluster", f"cannot use the offered port {port}: {error}") from error


def open_output_files(launch: Launch, cleanup: ExitStack) -> dict[int, int]:
    """By rank. They are appended to, so that ranks and attempts may share one."""
    files = {}
    for rank in launch.ranks if launch.output else ():
        name = str(launch.output).format(job=launch.job_id, attempt=launch.attempt, rank=rank)
        path = Path(launch.directory or ".", name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            files[rank] = os.open(
                path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666
            )
        except OSError as error:
            raise TaskError("job", f"cannot write --output {path}: {error.strerror}") from error
        cleanup.callback(os.close, files[rank])
    return files
