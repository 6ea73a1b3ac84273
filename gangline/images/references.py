"""The names that `--image` takes. `gangline submit` loads this, so it imports little."""

import ipaddress
import os
import re
from typing import NamedTuple

DIGEST = "sha256:[0-9a-f]{64}"
DOCKER_HUB = "docker.io"
_ARCHIVE_FORMATS = ("docker-archive", "oci-archive")
_LONGEST_NAME = 400
_HOST = r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IN_REGISTRY = rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?"


class Archive(NamedTuple):
    format: str
    path: str

    @property
    def short_name(self) -> str:
        return os.path.basename(self.path)


class RegistryImage(NamedTuple):
    registry: str
    """A host, with its port if it has one."""
    repository: str
    tag: str
    digest: str | None

    @property
    def short_name(self) -> str:
        return os.path.basename(self.repository)

    @property
    def on_loopback(self) -> bool:
        return is_loopback(re.sub(r":\d+$", "", self.registry).strip("[]"))


def parse_image(text: str) -> Archive | RegistryImage:
    """Raises ValueError."""
    kind, colon, path = text.partition(":")
    if colon and kind in _ARCHIVE_FORMATS:
        if not path.startswith("/"):
            raise ValueError(f"{kind}: needs an absolute path after it")
        return Archive(kind, path)
    first, slash, rest = text.partition("/")
    has_host = slash and (re.search("[.:A-Z]", first) or first == "localhost")
    registry, name = (first, rest) if has_host else (DOCKER_HUB, text)
    valid = len(text) <= _LONGEST_NAME and re.fullmatch(_HOST, registry, re.ASCII)
    if not (match := valid and re.fullmatch(_IN_REGISTRY, name, re.ASCII)):
        raise ValueError(f"{text[:_LONGEST_NAME]!r} is not an image's name; {_advice(text)}")
    repository, tag, digest = match.groups()
    if registry in (DOCKER_HUB, f"index.{DOCKER_HUB}"):
        registry = DOCKER_HUB
        repository = repository if "/" in repository else f"library/{repository}"
    return RegistryImage(registry, repository, tag or "latest", digest)


def absolute_image(text: str) -> str:
    """Make an archive's path absolute. Any other text is returned as it is."""
    kind, _, path = text.partition(":")
    if path and kind in _ARCHIVE_FORMATS:
        return f"{kind}:{os.path.abspath(os.path.expanduser(path))}"
    return text


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _advice(text: str) -> str:
    if "://" in text:
        return f"leave out {text.partition('://')[0][:20]}://"
    if text.startswith(("/", ".", "~")):
        return "for a file, write docker-archive:PATH or oci-archive:PATH"
    return "write it as Docker does, in lower case, like pytorch/pytorch:TAG"
