"""One master or agent process."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from gangline.localcluster.install import LocalClusterError

FOLDER_VARIABLE = "GANGLINE_DAEMON_FOLDER"
"""Set for a daemon. The launchers of an agent's executors inherit it, so they can be found."""


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A port that Linux gives to no other socket, even while its server is not running.

    A server can still listen on it by number if it sets SO_REUSEADDR, as Mesos does.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Daemon:
    """Listens on loopback, keeps its files in `folder`, and can be killed and started again."""

    def __init__(self, command: list[str], folder: Path, port: int, flags: dict[str, str]) -> None:
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self.address = f"127.0.0.1:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        self.flags = {"port": str(port), "work_dir": str(folder), **flags}
        """Changes to these flags take effect at the next `start`."""
        self._command = command

    def start(self) -> None:
        # Mesos would read MESOS_* variables as flags.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("MESOS_", "LIBPROCESS_"))}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, *(f"--{name}={value}" for name, value in self.flags.items())],
                env={**env, "GANGLINE_EXIT_WITH_STDIN": "1", FOLDER_VARIABLE: str(self.folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # Keep Ctrl-C from reaching the daemon, which must outlast its executors.
                start_new_session=True,
            )

    def kill(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()
            self.process = None

    def kill_with_descendants(self) -> None:
        """It is paused first, so that it cannot start a process that we would miss."""
        if self.process and self.process.poll() is None:
            daemon = psutil.Process(self.process.pid)
            daemon.suspend()
            while daemon.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                time.sleep(0.001)
            for process in daemon.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):  # It has already exited.
                    process.kill()
        self.kill()

    def check(self) -> None:
        """Raise LocalClusterError if the process has exited without a call to `kill`."""
        if self.process and self.process.poll() is not None:
            last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise LocalClusterError(f"Mesos's {self.folder.name} stopped: {last_line}")
