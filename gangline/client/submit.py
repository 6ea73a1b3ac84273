"""Submit a job. To start quickly, `gangline submit` imports little besides this module."""

import json
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from gangline import resource_limits
from gangline.client.connection import Connection, ConnectionLostError, Outage
from gangline.client.images import image_fields
from gangline.errors import InvalidRequestError
from gangline.spec import reserved_env, secret_env

_RESUBMIT_S = 30
_BLOCK_BYTES = 1 << 16

Progress = Callable[[Sequence[bytes]], Iterable[bytes]]
"""Wraps the blocks of an upload, yielding each one to be sent, so that it can show progress."""


def submit(
    connection: Connection,
    fields: Mapping[str, object],
    on_outage: Callable[[ConnectionLostError], None],
    progress: Progress = iter,
) -> bytes:
    """Submit a job and return its status as JSON.

    The job starts in this process's directory and environment, unless `fields` already has them, as
    it does when it was copied from another job.
    """
    job = {
        "inherited_umask": resource_limits.own_umask(),
        "inherited_limits": resource_limits.own_soft_limits(),
        **fields,
    }
    secrets = _secrets(fields)
    job.pop("secret_values", None)
    if secrets:
        job |= {"secret": list(secrets), "secret_values": secrets}
    else:
        job.pop("secret", None)  # An older server would refuse even an empty list.
    if not fields.get("upload_id"):
        # The server will refuse a job that has both an upload and a directory, so upload nothing.
        if (folder := fields.get("upload")) and not fields.get("directory"):
            job["upload_id"] = _upload(connection, Path(str(folder)), progress)
        elif fields.get("command") or fields.get("directory"):
            job["directory"] = fields.get("directory") or working_directory()
        elif not (output := str(fields.get("output") or "/")).startswith(("/", "~/")):
            # An image's own command starts in its WORKDIR, but its output is for this folder.
            here = working_directory().replace("{", "{{").replace("}", "}}")
            job["output"] = os.path.join(here, output)
    if fields.get("image"):
        job |= image_fields(fields)
    elif not fields.get("clean_env") and fields.get("inherited_env") is None:
        job["inherited_env"] = secret_env.without_secrets(_environment(), secrets)
    key, outage = os.urandom(16).hex(), Outage(on_outage, _RESUBMIT_S)
    while True:
        try:
            return connection.send("POST", "/v1/jobs", job, key=key)
        except ConnectionLostError as error:
            # The request may have arrived, so start the retry period. Sending it again is safe,
            # because the server creates only one job for each `key`.
            if error.sent and not outage.in_progress:
                outage.reset()
            outage.pause_or_raise(error)


def _secrets(fields: Mapping[str, object]) -> dict[str, str]:
    names, env = fields.get("secret") or [], fields.get("env")
    return secret_env.own_values(
        names if isinstance(names, list | tuple | set) else [names],
        env if isinstance(env, Mapping) else (),
    )


def _environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name != reserved_env.TOKEN}
    # zsh and csh set HOST to this machine's name, which would be wrong on other hosts. conda sets
    # it to the compiler's target, which the job should keep.
    if env.get("HOST") == socket.gethostname():
        del env["HOST"]
    return env


def _upload(connection: Connection, folder: Path, progress: Progress) -> str:
    from gangline.client.pack import pack

    packed = pack(folder)
    # Check the token first. A rejection in the middle of the upload would look like a lost
    # connection.
    connection.send("GET", "/v1/whoami")
    blocks = [packed[at : at + _BLOCK_BYTES] for at in range(0, len(packed), _BLOCK_BYTES)]
    return str(
        json.loads(connection.upload("/v1/uploads", progress(blocks), len(packed)))["upload_id"]
    )


def working_directory() -> str:
    """The working directory as $PWD gives it, with symbolic links unresolved.

    Hosts often have the same link, such as /home, pointing to different targets.
    """
    try:
        real = os.getcwd()
    except FileNotFoundError:
        raise InvalidRequestError("the working directory no longer exists") from None
    logical = os.environ.get("PWD", "")
    return logical if os.path.isabs(logical) and os.path.realpath(logical) == real else real
