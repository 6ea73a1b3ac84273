"""Read one process's Python stack with py-spy."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from gangline.executor.identity import Identity
from gangline.protocol.executor_messages import Frame

_TRIES = 4
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


class StackError(Exception):
    """The stack could not be read. The message says why, and what to do."""


def main_thread_frames(pid: int, identity: Identity | None, timeout_s: float) -> list[Frame]:
    """The innermost frame first. Raises StackError.

    py-spy does not pause the process, so it cannot leave it stopped, and it can read one that is
    stuck in the kernel. In return, a read can fail if the stack changes meanwhile.
    """
    deadline = time.monotonic() + timeout_s
    # To shorten file names py-spy would look at the job's folders, whose mount may be what hangs.
    command = [_program(), "dump", "--json", "--nonblocking", "--full-filenames", f"--pid={pid}"]
    for _ in range(_TRIES):
        output, errors = _run(command, identity, deadline)
        with suppress(ValueError, IndexError):  # It failed, and `errors` says why.
            main_thread = json.loads(output)[-1]  # The newest thread comes first.
            return [
                Frame(function=frame["name"], file=frame["filename"], line=frame["line"])
                for frame in main_thread["frames"]
            ]
        if "permission denied" in errors.lower():
            raise StackError(_why_denied())
    first_line = errors.strip().removeprefix("Error: ").partition("\n")[0]
    raise StackError(f"py-spy failed: {first_line or 'it found no thread'}")


def _program() -> str:
    """The py-spy that was installed with Gangline, whatever is on any PATH."""
    from importlib import metadata  # Slow to load, and most executors never need it.

    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy":
                return str(Path(file.locate()).resolve())
    raise StackError("py-spy is missing; install it with pip beside the host's Gangline")


def _run(command: list[str], identity: Identity | None, deadline: float) -> tuple[str, str]:
    """Returns its output and errors. Its exit code goes to the thread that reaps every child."""
    try:
        process = subprocess.Popen(
            command,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            # It parses memory that the job controls, so it gets no more rights than the job has.
            user=identity.uid if identity else None,
            group=identity.gid if identity else None,
            extra_groups=identity.groups if identity else None,
        )
    except OSError as error:
        raise StackError(f"cannot run {command[0]} as the job's user: {error.strerror}") from error
    try:
        return process.communicate(timeout=deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        process.kill()  # Do not wait for it: it may be stuck in the kernel too.
        raise StackError("py-spy timed out") from None


def _why_denied() -> str:
    scope = 0
    with suppress(OSError):  # This kernel has no Yama.
        scope = int(_PTRACE_SCOPE.read_text())
    if scope == 0:
        return "the kernel denies py-spy access, as it does to a program with setuid or setcap"
    if scope == 1:
        return (
            "kernel.yama.ptrace_scope is 1, which hides a script that a shell or launcher forks; "
            "start it directly or with `exec`, or have an admin set that to 0"
        )
    return f"kernel.yama.ptrace_scope is {scope}, which forbids py-spy; have an admin lower it"
