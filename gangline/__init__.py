"""Gangline, a GPU gang scheduler for Apache Mesos. The names in `__all__` are public."""

from typing import TYPE_CHECKING

from gangline.errors import (
    AuthenticationError,
    ForbiddenError,
    GanglineError,
    InvalidRequestError,
    NotConfiguredError,
    NotFoundError,
    UnavailableError,
    WaitTimeoutError,
)

if TYPE_CHECKING:
    from gangline.client.handles import Client, Job

__version__ = "0.1.0"
__all__ = [
    "AuthenticationError",
    "Client",
    "ForbiddenError",
    "GanglineError",
    "InvalidRequestError",
    "Job",
    "NotConfiguredError",
    "NotFoundError",
    "UnavailableError",
    "WaitTimeoutError",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Every executor and command imports this package, and few need the client."""
        if name in ("Client", "Job"):
            from gangline import client

            return getattr(client, name)
        raise AttributeError(f"module 'gangline' has no attribute {name!r}")
