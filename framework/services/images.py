"""Pin a job's image to a digest, so that all its hosts, attempts and members run the same one."""

from gangline.errors import InvalidRequestError, UnavailableError
from gangline.images.errors import ImageError, RegistryDownError
from gangline.images.references import Archive, parse_image
from gangline.images.registry import Registry
from gangline.protocol.executor_messages import RegistryLogin
from gangline.spec.model import JobSpec


def with_pinned_image(spec: JobSpec) -> JobSpec:
    """This may wait for a registry. It reads no archive, since those are in users' folders."""
    if not spec.image:
        return spec
    image = parse_image(spec.image)
    spec = spec.model_copy(update={"inherited_env": None})  # An image has its own.
    if isinstance(image, Archive):
        return spec.model_copy(update={"image_login": None})
    login = RegistryLogin(**spec.image_login.model_dump()) if spec.image_login else None
    try:
        digest = image.digest or spec.image_digest or Registry(image, login).digest_of_tag()
    except RegistryDownError as error:
        advice = "if only the hosts can reach it, name the image as NAME@sha256:DIGEST"
        raise UnavailableError(f"{error}; {advice}") from None
    except ImageError as error:
        raise InvalidRequestError(str(error)) from None
    return spec.model_copy(update={"image_digest": digest})
