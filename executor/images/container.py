"""A container that Apptainer has built, and that lasts as long as we or a rank hold it."""

import csv
import ctypes
import io
import os
import subprocess
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gangline.executor.errors import TaskError
from gangline.executor.images import apptainer
from gangline.images.mounts import Mount
from gangline.protocol import codec
from gangline.protocol.executor_messages import Failure

DRIVER_FOLDER = "/.singularity.d/libs"  # where --nv puts the host's libraries
_HELD = ("ns/user", "ns/mnt", "root")
_FLAGS = ("--userns", "--cleanenv", "--no-eval", "--writable-tmpfs", "--no-mount=home,cwd")
# Some programs, such as Triton, look for the driver in the loader's cache. Not every image has one.
_REGISTER_DRIVERS = (
    f"(echo {DRIVER_FOLDER} >/etc/ld.so.conf.d/gangline.conf && /sbin/ldconfig -X) >/dev/null 2>&1"
)
_HOLD = "echo; echo $$; read _"
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class _Outcome:
    words: tuple[str, ...] = ()
    failure: Failure | None = None


@dataclass(frozen=True)
class Container:
    """Its descriptors, which the SSH server inherits."""

    namespaces: tuple[int, ...]
    root: int

    def enter(self, directory: str) -> None:
        """For a child that has just been forked, and is the container's user."""
        for namespace in self.namespaces:
            if _libc.setns(namespace, 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        os.chdir(directory)

    def call(self, function: Callable[[], tuple[str, ...]]) -> tuple[str, ...]:
        """Call it in a child in the container, where it can import nothing. Raises TaskError."""
        source, sink = os.pipe()
        if not (child := os.fork()):
            try:
                with open(sink, "wb") as answer:
                    answer.write(codec.encode(self._outcome_inside(function)))
            finally:
                os._exit(0)
        os.close(sink)
        with open(source, "rb") as pipe:
            answered = pipe.read()
        os.waitpid(child, 0)
        if not answered:
            raise TaskError("cluster", "a check inside the image's container died")
        outcome = codec.decode(answered, _Outcome)
        if outcome.failure:
            raise TaskError.of(outcome.failure)
        return outcome.words

    def _outcome_inside(self, function: Callable[[], tuple[str, ...]]) -> _Outcome:
        try:
            apptainer.as_jobs_user()
            self.enter("/")
            return _Outcome(words=function())
        except TaskError as error:
            return _Outcome(failure=error.failure)
        except OSError as error:
            message = f"the image's container cannot be joined: {error.strerror}"
            return _Outcome(failure=Failure(fault="cluster", message=message))


def build_container(
    root: Path, mounts: Iterable[Mount], nvidia: bool, cleanup: ExitStack
) -> Container:
    """Call it as the job's user. Raises TaskError."""
    # A mount would hide any that was made earlier below it.
    ordered = sorted(mounts, key=lambda mount: mount.target.count("/"))
    command = [*apptainer.apptainer_command(), "exec", *_FLAGS, *["--nv"] * nvidia]
    command += [*map(_mount_flag, ordered), str(root)]
    command += ["/bin/sh", "-c", f"{_REGISTER_DRIVERS}; {_HOLD}" if nvidia else _HOLD]
    pipe = subprocess.PIPE
    try:
        with subprocess.Popen(
            command,
            cwd="/",
            env=apptainer.host_variables() | {"APPTAINER_CONFIGDIR": str(root.parent)},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            preexec_fn=apptainer.as_jobs_user,
        ) as holder:
            assert holder.stdout
            pid = next((int(line) for line in holder.stdout if line.strip().isdigit()), None)
            opened = [_open(f"/proc/{pid}/{name}", cleanup) for name in _HELD if pid]
            _, errors = holder.communicate()
    except OSError as error:
        raise TaskError("cluster", f"Apptainer cannot build a container: {error}") from error
    if not opened:
        reason = apptainer.complaint(errors)
        raise TaskError("cluster", f"Apptainer cannot build a container: {reason}")
    return Container(tuple(opened[:-1]), opened[-1])


def _open(path: str, cleanup: ExitStack) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    return descriptor


def _mount_flag(mount: Mount) -> str:
    """--mount takes a line of CSV, whereas --bind would split a path at its commas and colons."""
    fields = ["type=bind", f"src={mount.source}", f"dst={mount.target}", *["ro"] * mount.read_only]
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return f"--mount={line.getvalue().removesuffix(csv.excel.lineterminator)}"
