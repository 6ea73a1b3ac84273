"""Find the job's program as a shell would, and say why if it could not start."""

import codecs
import os

from gangline.executor.errors import TaskError
from gangline.protocol.executor_messages import Launch
from gangline.shell_syntax import shell_advice

_FIRST_LINE_BYTES = 256  # as much as Linux reads of a script's #! line


def runnable_command(launch: Launch, path: str) -> tuple[str, ...]:
    """The job's command, run through `sh` if it is a script with no #! line.

    Raises TaskError if the command cannot run.
    """
    directory, name = launch.directory or ".", launch.command[0]
    check_directory(directory)
    in_upload = program_may_be_uploaded(launch, path)
    program = next((each for each in _choices(name, path) if _is_executable(directory, each)), None)
    if program is None:
        message = f"{name}: command not found, or not executable"
        if advice := shell_advice(name):
            message = f"command not found: {advice}"
        raise TaskError("job", message, exit_code=127, same_everywhere=in_upload)
    try:
        with open(os.path.join(directory, program), "rb") as file:
            first_line = file.readline(_FIRST_LINE_BYTES)
    except OSError:
        return launch.command  # A binary need not be readable to run.
    if problem := _encoding_problem(first_line):
        raise TaskError("job", f"cannot run {name}: {problem}", exit_code=126, same_everywhere=True)
    if (interpreter := _interpreter(first_line)) and not _is_executable(directory, interpreter):
        problem = f"its #! line names the interpreter {interpreter}, which is not there"
        raise TaskError("job", f"cannot run {name}: {problem}", 126, same_everywhere=in_upload)
    if first_line.startswith(b"#!") or b"\0" in first_line:
        return launch.command
    return ("/bin/sh", program, *launch.command[1:])


def check_directory(directory: str) -> None:
    if not os.path.isdir(directory) or not os.access(directory, os.X_OK, effective_ids=True):
        raise TaskError(
            "job",
            f"the directory {directory} does not exist there or cannot be entered; submit from "
            "a shared file system, or choose another with --directory",
        )


def program_may_be_uploaded(launch: Launch, path: str) -> bool:
    return bool(launch.upload_id) and not all(map(os.path.isabs, _choices(launch.command[0], path)))


def _choices(name: str, path: str) -> list[str]:
    return [name] if "/" in name else [os.path.join(f, name) for f in path.split(os.pathsep)]


def _encoding_problem(first_line: bytes) -> str | None:
    if first_line.startswith(codecs.BOM_UTF8 + b"#!"):
        return "a byte order mark hides its #! line; save it as UTF-8 without one"
    splits = b"-S" in first_line.split()  # `env -S` splits at the \r.
    if _interpreter(first_line) and first_line.endswith(b"\r\n") and not splits:
        return "it has Windows line ends (CRLF); convert them, as with dos2unix"
    return None


def _interpreter(first_line: bytes) -> str | None:
    words = first_line[2:].split() if first_line.startswith(b"#!") else []
    return os.fsdecode(words[0]) if words else None


def _is_executable(directory: str, program: str) -> bool:
    path = os.path.join(directory, program)
    return os.path.isfile(path) and os.access(path, os.X_OK, effective_ids=True)
