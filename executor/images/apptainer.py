"""What every call of Apptainer has in common."""

import os
import shutil

from gangline.executor.errors import TaskError
from gangline.executor.identity import keep_acting_user
from gangline.executor.plain_text import one_line
from gangline.executor.prctl import die_with_parent

# The rest of the executor's environment may have its token for the agent, or change a container.
_PASSED_ON = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_MESSAGE_LENGTH = 1000


def apptainer_command() -> list[str]:
    if not (program := shutil.which("apptainer")):
        raise TaskError(
            "cluster", "Apptainer is not on the executor's PATH; install it there to run images"
        )
    return [program, "--quiet", "--nocolor"]


def host_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.upper() in _PASSED_ON}


def as_jobs_user() -> None:
    """Runs between fork and exec, inside `acting_as`."""
    keep_acting_user()
    die_with_parent()


def complaint(errors: bytes) -> str:
    """Why Apptainer failed, from its standard error."""
    lines = [line for line in map(one_line, errors.decode(errors="replace").splitlines()) if line]
    for level in ("FATAL", "ERROR", "Error"):
        if found := [line for line in lines if line.startswith(level)]:
            return found[-1].partition(" ")[2][:_MESSAGE_LENGTH]
    return lines[-1][:_MESSAGE_LENGTH] if lines else "it gave no reason"
