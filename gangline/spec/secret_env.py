"""A job's secrets: variables whose values come only from the submitter's own environment.

This module imports only the standard library, because `gangline submit` loads it. No message here
quotes anything that could be a value.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from gangline.errors import InvalidRequestError
from gangline.spec.reserved_env import RESERVED

LISTED_IN = "GANGLINE_SECRETS"
"""The variable that names a rank's secrets, so that a job that it submits does not inherit them."""


def check_name(name: object, env: Collection[str] = ()) -> str:
    """Return the name, or raise ValueError. `env` has the names of the job's other variables."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w{0,255}", name, re.ASCII):
        raise ValueError(
            "takes only a variable's name, never a value; export the variable, then give its name"
        )
    if name in RESERVED or name == LISTED_IN:
        raise ValueError(f"{name} is set by Gangline for each rank")
    if name in env:
        raise ValueError(f"{name} is also in env, which is stored and shown; leave it out there")
    return name


def own_values(names: Iterable[object], env: Collection[str] = ()) -> dict[str, str]:
    """Read the secrets from this process's environment. Raises InvalidRequestError."""
    try:
        checked = [check_name(name, env) for name in names]
    except ValueError as error:
        raise InvalidRequestError(f"secret: {error}") from None
    if unset := [name for name in checked if name not in os.environ]:
        raise InvalidRequestError(f"secret: {unset[0]} is not set here; export it, and try again")
    return {name: os.environ[name] for name in checked}


def for_ranks(values: Mapping[str, str]) -> dict[str, str]:
    return {**values, LISTED_IN: ",".join(values)} if values else {}


def without_secrets(inherited: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Leave out these names and, if the submitter is a rank, the secrets of its own job."""
    hidden = {*names, LISTED_IN, *inherited.get(LISTED_IN, "").split(",")}
    return {name: value for name, value in inherited.items() if name not in hidden}
