"""Errors whose message is meant for the user, with no traceback."""


class GanglineError(Exception):
    """The base of every error that Gangline raises on purpose."""


class InvalidRequestError(GanglineError):
    """A job, a job file or an argument is wrong."""


class NotFoundError(GanglineError):
    """There is no such job, host or device."""


class AuthenticationError(GanglineError):
    """The token is missing, unknown or revoked."""


class UnavailableError(GanglineError):
    """The server cannot be reached, or cannot do this just now."""


class NotConfiguredError(GanglineError):
    """Nothing says where the server is."""


HTTP_STATUS: dict[type[GanglineError], int] = {
    InvalidRequestError: 400,
    AuthenticationError: 401,
    NotFoundError: 404,
    UnavailableError: 503,
}
