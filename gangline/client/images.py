"""What a client adds to a job that has an image: the user's login, or an archive's digest."""

import os
from collections.abc import Mapping

from gangline.errors import InvalidRequestError
from gangline.images.errors import ImageError, ImageMissingError
from gangline.images.references import Archive, RegistryImage, parse_image

# Azure stores a token in place of a login, and takes it as the password of this user.
_TOKEN_USER = "00000000-0000-0000-0000-000000000000"


def image_fields(fields: Mapping[str, object]) -> dict[str, object]:
    try:
        image = parse_image(str(fields["image"]))
    except ValueError as error:
        raise InvalidRequestError(f"image: {error}") from None
    if isinstance(image, RegistryImage):
        return login_field(str(fields["image"]))
    if fields.get("image_digest") or not (digest := _archive_digest(image)):
        return {}
    return {"image_digest": digest}


def login_field(name: str) -> dict[str, object]:
    """Only the login for this image's registry, if the user has one."""
    image = parse_image(name)
    login = isinstance(image, RegistryImage) and _docker_login(image.registry)
    return {"image_login": login} if login else {}


def _archive_digest(archive: Archive) -> str | None:
    from gangline.images.archives import archive_digest

    try:
        return archive_digest(archive)
    except ImageMissingError:
        return None  # Perhaps only the hosts have it. If they do not, they will say so.
    except ImageError as error:
        raise InvalidRequestError(str(error)) from None


def _docker_login(registry: str) -> dict[str, str] | None:
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    if not os.path.exists(path := os.path.join(folder, "config.json")):
        return None  # Most users of public images are spared the import below.
    from docker import auth, errors

    try:
        found = auth.load_config(path).resolve_authconfig(registry) or {}
    except (errors.DockerException, ValueError, AttributeError) as error:
        raise InvalidRequestError(f"cannot read your Docker login from {path}: {error}") from None
    login = {key.lower(): value for key, value in found.items()}
    if token := login.get("identitytoken"):
        return {"username": _TOKEN_USER, "password": token}
    if not login.get("username"):
        return None
    return {"username": login["username"], "password": login.get("password") or ""}
