"""Follow an image's index and manifest to its configuration, as the OCI image format defines."""

import hashlib
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from gangline.images.errors import ImageError
from gangline.units import listed

MAX_DOCUMENT_BYTES = 8 << 20
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # The others are spelt alike.
_MOST_NESTED_INDICES = 4
_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Description:
    """An image for this host's architecture."""

    digest: str
    download_bytes: int
    env: dict[str, str]
    command: tuple[str, ...]
    """Its ENTRYPOINT and CMD, joined."""
    directory: str | None


class _Platform(msgspec.Struct):
    os: str = "linux"
    architecture: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"[:40]


class _Descriptor(msgspec.Struct):
    digest: str
    size: int = 0
    platform: _Platform | None = None


class Manifest(msgspec.Struct):
    """An index has `manifests`, and a single image has the other two."""

    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None


class _Defaults(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    working_dir: str | None = None


class _Configuration(_Platform):
    config: _Defaults | None = None


def digest_of(document: bytes) -> str:
    return f"sha256:{hashlib.sha256(document).hexdigest()}"


def parse(document: bytes, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(document, type=kind)
    except (ValueError, RecursionError) as error:
        raise ImageError(f"the image's description is damaged ({error})") from None


def describe(
    digest: str, read_manifest: Callable[[str], bytes], read_blob: Callable[[str], bytes]
) -> Description:
    """Both functions take a digest. Raises ImageError."""
    for _ in range(_MOST_NESTED_INDICES):
        manifest = parse(_verified(read_manifest, digest), Manifest)
        if manifest.config:
            size = sum(layer.size for layer in manifest.layers or ())
            return from_configuration(_verified(read_blob, manifest.config.digest), digest, size)
        if not manifest.manifests:
            break
        platforms = [each.platform or _own_platform() for each in manifest.manifests]
        _check_platforms(platforms)
        digest = manifest.manifests[platforms.index(_own_platform())].digest
    raise ImageError("the image is in neither Docker's current format nor OCI's; build it anew")


def from_configuration(document: bytes, digest: str, download_bytes: int) -> Description:
    configuration = parse(document, _Configuration)
    if not configuration.architecture:
        raise ImageError("the image names no architecture, so is no container image")
    _check_platforms([_Platform(configuration.os, configuration.architecture)])
    defaults = configuration.config or _Defaults()
    variables = (each.partition("=") for each in defaults.env or () if "\0" not in each)
    entrypoint = () if defaults.entrypoint == [""] else defaults.entrypoint  # a way to unset it
    return Description(
        digest=digest,
        download_bytes=download_bytes,
        env={name: value for name, equals, value in variables if name and equals},
        command=(*(entrypoint or ()), *(defaults.cmd or ())),
        directory=defaults.working_dir or None,
    )


def _verified(read: Callable[[str], bytes], digest: str) -> bytes:
    document = read(digest)
    if digest_of(document) != digest:
        raise ImageError(f"the image is damaged: a part of it does not match {digest[:80]}")
    return document


def _own_platform() -> _Platform:
    return _Platform("linux", _ARCHITECTURES.get(platform.machine(), platform.machine()))


def _check_platforms(platforms: list[_Platform]) -> None:
    if (own := _own_platform()) not in platforms:
        # An index lists its attestations under the platform unknown/unknown.
        names = list(dict.fromkeys(str(each) for each in platforms if each.os != "unknown"))
        raise ImageError(
            f"the image is built for {listed(names or ['no platform'])}, but this host is {own}; "
            f"build it with --platform {own}"
        )
