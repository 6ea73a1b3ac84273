"""Send a job. `gangline submit` imports little else."""

import os
from collections.abc import Callable, Mapping

from gangline import variables
from gangline.connection import Connection, ConnectionLostError, Outage
from gangline.errors import InvalidRequestError

_RESUBMIT_S = 30


def submit(
    connection: Connection,
    fields: Mapping[str, object],
    on_outage: Callable[[ConnectionLostError], None],
) -> bytes:
    """The job starts in this process's directory and environment. Returns its status as JSON."""
    job = {"directory": fields.get("directory") or _working_directory(), **fields}
    if not fields.get("clean_env"):
        job["inherited_env"] = {k: v for k, v in os.environ.items() if k != variables.TOKEN}
    key, outage = os.urandom(16).hex(), Outage(on_outage, _RESUBMIT_S)
    while True:
        try:
            return connection.send("POST", "/v1/jobs", job, key=key)
        except ConnectionLostError as error:
            if error.sent and not outage.begun:  # The key makes asking again safe.
                outage.end()
            outage.endure(error)


def _working_directory() -> str:
    """As the shell spells it: hosts often share a link, such as /home, but not its target."""
    try:
        real = os.getcwd()
    except FileNotFoundError:
        raise InvalidRequestError("the working directory no longer exists") from None
    spelt = os.environ.get("PWD", "")
    return spelt if os.path.isabs(spelt) and os.path.realpath(spelt) == real else real
