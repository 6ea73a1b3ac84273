"""Read the description of an image in a tar file, without unpacking it."""

import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from gangline.images import manifests
from gangline.images.errors import ImageError, ImageMissingError
from gangline.images.references import Archive

_LISTINGS = {"docker-archive": "manifest.json", "oci-archive": "index.json"}
_MADE_BY = {"docker-archive": "docker save", "oci-archive": "podman save --format oci-archive"}


class _SavedImage(msgspec.Struct, rename="pascal"):
    """An entry of the manifest.json that `docker save` writes."""

    config: str


def archive_digest(archive: Archive) -> str:
    """The digest of an OCI archive's manifest, or the image id of a Docker archive."""
    with _opened(archive) as tar:
        return _digest(archive, tar)


def describe_archive(archive: Archive, pinned: str | None) -> manifests.Description:
    with _opened(archive) as tar:
        digest = _digest(archive, tar)
        if pinned not in (None, digest):
            raise ImageError(
                f"the image in {archive.path} has been replaced since the job was submitted; "
                "put the old one back, or submit the job anew"
            )
        if archive.format == "oci-archive":
            return manifests.describe(digest, partial(_blob, tar), partial(_blob, tar))
        size = os.path.getsize(archive.path)
        return manifests.from_configuration(_docker_configuration(archive, tar), digest, size)


def archive_status(archive: Archive) -> os.stat_result:
    """Raises ImageMissingError unless this process can read the file."""
    try:
        descriptor = os.open(archive.path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise ImageMissingError(
            f"the image's archive {archive.path} cannot be read: {error.strerror}; "
            "it must be at that path on every host"
        ) from None
    status = os.fstat(descriptor)
    os.close(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(f"the image's archive {archive.path} is not a file")
    return status


@contextmanager
def _opened(archive: Archive) -> Iterator[tarfile.TarFile]:
    archive_status(archive)
    try:
        with tarfile.open(archive.path, "r:") as tar:
            yield tar
    except (tarfile.TarError, KeyError):
        raise ImageError(
            f"the image's archive {archive.path} is not a whole, uncompressed {archive.format}, "
            f"as `{_MADE_BY[archive.format]}` writes one"
        ) from None


def _digest(archive: Archive, tar: tarfile.TarFile) -> str:
    if archive.format == "docker-archive":
        return manifests.digest_of(_docker_configuration(archive, tar))
    index = manifests.parse(_member(tar, _LISTINGS[archive.format]), manifests.Manifest)
    digests = {each.digest for each in index.manifests or ()}
    _require_one_image(archive, len(digests))
    return manifests.digest_of(_blob(tar, digests.pop()))


def _docker_configuration(archive: Archive, tar: tarfile.TarFile) -> bytes:
    images = manifests.parse(_member(tar, _LISTINGS[archive.format]), list[_SavedImage])
    _require_one_image(archive, len(images))
    return _member(tar, images[0].config)


def _require_one_image(archive: Archive, count: int) -> None:
    if count != 1:
        raise ImageError(f"the image's archive {archive.path} has {count} images; save only one")


def _blob(tar: tarfile.TarFile, digest: str) -> bytes:
    return _member(tar, f"blobs/{digest.replace(':', '/')}")


def _member(tar: tarfile.TarFile, name: str) -> bytes:
    """Raises KeyError. Names may begin with ./ if the archive was made from a folder."""
    found = next((each for each in tar if os.path.normpath(each.name) == name), None)
    if not (file := found and tar.extractfile(found)):
        raise KeyError(name)
    return file.read(manifests.MAX_DOCUMENT_BYTES)
