"""Errors whose message is meant for the user, with no traceback."""

from collections.abc import Collection


class GanglineError(Exception):
    """The base of every error that Gangline raises on purpose."""


class InvalidRequestError(GanglineError):
    """A job, a job file or an argument is wrong."""


class NotFoundError(GanglineError):
    """There is no such job, host or device."""


class AuthenticationError(GanglineError):
    """The token is missing, unknown or revoked."""


class ForbiddenError(GanglineError):
    """The token's user may not do this."""


class UnavailableError(GanglineError):
    """The server cannot be reached, or cannot do this just now."""


class NotConfiguredError(GanglineError):
    """No server address has been configured."""


class WaitTimeoutError(GanglineError):
    """The job had not ended in the time given."""


HTTP_STATUS: dict[type[GanglineError], int] = {
    InvalidRequestError: 400,
    AuthenticationError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    UnavailableError: 503,
}


def unknown_key(key: str, known: Collection[str]) -> str:
    # Imported here to save start-up time: every command loads this module, but few need difflib.
    import difflib

    close = difflib.get_close_matches(key[:100].lower(), known, n=1)
    return f"no such key; did you mean {close[0]}?" if close else "no such key"
