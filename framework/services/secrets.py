"""The rules for the values of a job's secrets, which come with each submit and each retry."""

from collections.abc import Mapping

from gangline.errors import ForbiddenError, InvalidRequestError
from gangline.framework.services.tokens import Caller
from gangline.spec.model import ImageLogin, JobSpec
from gangline.units import listed


def check_secrets(
    caller: Caller,
    job_user: str,
    spec: JobSpec,
    values: Mapping[str, str],
    login: ImageLogin | None,
) -> None:
    """Raise unless the job's own user has given a value for each of its secrets, and no other."""
    if spec.secret and caller.user != job_user:
        raise ForbiddenError(f"the job has secrets of {job_user}'s, so only that user can retry it")
    if login and caller.user != job_user:
        raise ForbiddenError(f"image_login: only {job_user} can give that user's job a login")
    if missing := [name for name in spec.secret if name not in values]:
        raise InvalidRequestError(
            f"secret: no value came for {listed(missing)}; use a client that has --secret, "
            "or send each value in secret_values"
        )
    if values.keys() - spec.secret:
        raise InvalidRequestError("secret_values: has a name that the job's secret does not list")
