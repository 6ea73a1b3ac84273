"""Send a job. `gangline submit` imports little else."""

import json
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from gangline import resource_limits
from gangline.client.connection import Connection, ConnectionLostError, Outage
from gangline.errors import InvalidRequestError
from gangline.spec import reserved_env

_RESUBMIT_S = 30
_BLOCK_BYTES = 1 << 16

Progress = Callable[[Sequence[bytes]], Iterable[bytes]]
"""Passes on the blocks of an upload as they are sent."""


def submit(
    connection: Connection,
    fields: Mapping[str, object],
    on_outage: Callable[[ConnectionLostError], None],
    progress: Progress = iter,
) -> bytes:
    """Returns the job's status as JSON.

    It starts in this process's directory and environment, unless `fields` has those of another job.
    """
    job = {
        "inherited_umask": resource_limits.own_umask(),
        "inherited_limits": resource_limits.own_soft_limits(),
        **fields,
    }
    if not fields.get("upload_id"):
        if folder := fields.get("upload"):
            job["upload_id"] = _upload(connection, Path(str(folder)), progress)
        else:
            job["directory"] = fields.get("directory") or _working_directory()
    if not fields.get("clean_env") and fields.get("inherited_env") is None:
        job["inherited_env"] = _environment()
    key, outage = os.urandom(16).hex(), Outage(on_outage, _RESUBMIT_S)
    while True:
        try:
            return connection.send("POST", "/v1/jobs", job, key=key)
        except ConnectionLostError as error:
            if error.sent and not outage.begun:  # The key makes asking again safe.
                outage.end()
            outage.endure(error)


def _environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name != reserved_env.TOKEN}
    # HOST is this machine's name under zsh and csh, but a compiler's target under conda.
    if env.get("HOST") == socket.gethostname():
        del env["HOST"]
    return env


def _upload(connection: Connection, folder: Path, progress: Progress) -> str:
    from gangline.client.pack import pack

    packed = pack(folder)
    connection.send("GET", "/v1/whoami")  # A refusal in mid-send would read as a lost connection.
    blocks = [packed[at : at + _BLOCK_BYTES] for at in range(0, len(packed), _BLOCK_BYTES)]
    return str(
        json.loads(connection.send("POST", "/v1/uploads", iter(progress(blocks))))["upload_id"]
    )


def _working_directory() -> str:
    """As the shell spells it: hosts often share a link, such as /home, but not its target."""
    try:
        real = os.getcwd()
    except FileNotFoundError:
        raise InvalidRequestError("the working directory no longer exists") from None
    spelt = os.environ.get("PWD", "")
    return spelt if os.path.isabs(spelt) and os.path.realpath(spelt) == real else real
