"""The folder through which a script reaches its task's SSH server."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gangline.executor.errors import TaskError
from gangline.protocol.executor_messages import Launch

REMOTE_SHELL = "remote-shell"
_PREFIX = "gangline-steps-"
# It is read now, since the job's user may be unable to read this file.
_CLIENT = Path(__file__).with_name("client.sh").read_bytes()


@dataclass(frozen=True)
class StepsFolder:
    path: str
    hostfile: str

    @property
    def programs(self) -> Path:
        return Path(self.path, "bin")

    @property
    def requests(self) -> Path:
        """A FIFO that takes the pid of each client. Only the gang's first host has it."""
        return Path(self.path, "requests")

    @property
    def hydra_hostfile(self) -> Path:
        return Path(self.path, "hydra-hosts")


def make_steps_folder(
    launch: Launch, parent: Path | None, hostfile: str, cleanup: ExitStack
) -> StepsFolder:
    """In `parent`, or else in the host's temporary folder."""
    try:
        folder = StepsFolder(tempfile.mkdtemp(prefix=_PREFIX, dir=parent), hostfile)
        cleanup.callback(shutil.rmtree, folder.path, ignore_errors=True)
        folder.programs.mkdir()
        for name in ("gangline", REMOTE_SHELL):
            (folder.programs / name).write_bytes(_CLIENT)
            (folder.programs / name).chmod(0o700)
        hosts = zip(launch.hostnames, launch.gpus_by_host, strict=True)
        folder.hydra_hostfile.write_text("".join(f"{name}:{max(1, n)}\n" for name, n in hosts))
        if launch.ranks_with_command:
            os.mkfifo(folder.requests, 0o600)
    except OSError as error:
        raise TaskError("cluster", f"cannot make the folder for steps: {error}") from error
    return folder


def is_step_client(process: psutil.Process) -> bool:
    with suppress(psutil.Error, IndexError):  # It has exited, or runs no script.
        return Path(process.cmdline()[1]).parents[1].name.startswith(_PREFIX)
    return False
