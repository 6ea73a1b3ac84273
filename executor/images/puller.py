"""`python -m gangline.executor.images.puller`: put one image into the cache.

It is a process of its own so that it runs wholly as the job's user, and can be stopped at any
point. If it fails, it prints a `Failure`.
"""

import ctypes
import errno
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from gangline.executor.errors import TaskError
from gangline.executor.identity import become
from gangline.executor.images import apptainer
from gangline.executor.images.blame import blamed, disk_full
from gangline.executor.images.cache import (
    SIZE_VARIABLE,
    CachedImage,
    Entry,
    ImageCache,
    remove_tree,
)
from gangline.executor.images.pull import PullOrder
from gangline.executor.prctl import die_with_parent
from gangline.images.archives import archive_status, describe_archive
from gangline.images.errors import ImageError
from gangline.images.manifests import Description
from gangline.images.references import Archive, RegistryImage, parse_image
from gangline.images.registry import Registry
from gangline.protocol import codec
from gangline.protocol.executor_messages import Image
from gangline.units import format_bytes

_POLL_S = 0.25
_PROGRESS_BITS = 16  # Even a stalled download writes a few bytes, to keep its connection alive.
_USUAL_EXPANSION = 2  # of layers, when they are unpacked
_NO_SPACE = (b"no space left on device", b"disk quota exceeded")


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    order = codec.decode(sys.stdin.buffer.read(), PullOrder)
    try:
        # The user changes only now, since that user may be unable to read Python's own files.
        if identity := order.identity:
            become(identity)
            die_with_parent()
        cache = ImageCache()
        with blamed(cache):
            Puller(cache, cache.entry(order.key), order.image).pull_unless_cached()
    except TaskError as error:
        sys.stdout.buffer.write(codec.encode(error.failure))


class Puller:
    def __init__(self, cache: ImageCache, entry: Entry, image: Image) -> None:
        self._cache, self._entry, self._image = cache, entry, image

    def pull_unless_cached(self) -> None:
        entry = self._entry
        with entry.pull_lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another task may be pulling it.
            if entry.read():
                return
            try:
                entry.mark_whole(self._pull())
            except BaseException:
                entry.clear()
                raise
            finally:
                entry.progress.unlink(missing_ok=True)
        self._cache.trim()

    def _pull(self) -> CachedImage:
        entry, cache = self._entry, self._cache
        entry.clear()
        source = parse_image(self._image.name)
        if isinstance(source, Archive):
            description = self._from_archive(source)
        else:
            description = self._from_registry(source)
        (entry.scratch / "root").rename(entry.root)
        remove_tree(entry.scratch)
        if (size := _size_of(entry.root)) > cache.limit_bytes:
            raise self._too_large(size)
        _flush_file_system(entry.folder)
        return CachedImage(description, size)

    def _from_archive(self, archive: Archive) -> Description:
        before = archive_status(archive)
        description = describe_archive(archive, self._image.digest)
        self._make_room(description)
        link = self._entry.scratch / "image.tar"  # Apptainer would split a path at a colon.
        link.symlink_to(archive.path)
        try:
            self._unpack(f"{archive.format}:{link.name}", {}, _unpacking)
        except subprocess.SubprocessError as error:
            raise ImageError(f"the image in {archive.path} cannot be unpacked: {error}") from None
        after = archive_status(archive)
        if (before.st_ino, before.st_mtime_ns) != (after.st_ino, after.st_mtime_ns):
            raise ImageError(f"the image in {archive.path} changed while it was being unpacked")
        return description

    def _from_registry(self, source: RegistryImage) -> Description:
        assert self._image.digest
        login = self._image.login
        registry = Registry(source, login)
        description = registry.describe(self._image.digest)
        self._make_room(description)
        env = {"APPTAINER_NOHTTPS": "true"} if registry.plain_http else {}
        if login:
            env["APPTAINER_DOCKER_USERNAME"] = login.username
            env["APPTAINER_DOCKER_PASSWORD"] = login.password
        url = f"docker://{source.registry}/{source.repository}@{description.digest}"
        total = description.download_bytes

        def progress(written: int) -> str:
            if written >= total:
                return _unpacking(written - total)
            return f"downloaded {format_bytes(written)} of {format_bytes(total)}"

        try:
            self._unpack(url, env, progress)
        except subprocess.SubprocessError as error:
            if "packer failed" in str(error):  # By then every layer has arrived whole.
                raise ImageError(f"the image cannot be unpacked: {error}") from None
            raise TaskError("cluster", f"the image could not be pulled: {error}") from None
        return description

    def _make_room(self, description: Description) -> None:
        cache, download = self._cache, description.download_bytes
        if download > cache.limit_bytes:
            raise self._too_large(download)
        unpacked = download * _USUAL_EXPANSION
        cache.trim(room_bytes=unpacked, disk_bytes=download + unpacked)
        if cache.free_bytes() < download:
            raise disk_full(cache)
        self._entry.oldest_file.touch()
        self._entry.scratch.mkdir()

    def _unpack(self, source: str, env: Mapping[str, str], progress: Callable[[int], str]) -> None:
        """Have Apptainer make `root` in the scratch folder. Raises SubprocessError if it fails."""
        scratch = self._entry.scratch
        command = [*apptainer.apptainer_command(), "build", "--disable-cache", "--fix-perms"]
        command += ["--sandbox", "root", source]
        own = ("HOME", "TMPDIR", "APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR")
        # The disk may be too full to take the message that says so.
        with open(os.memfd_create("errors"), "w+b") as errors:
            build = psutil.Popen(
                command,
                cwd=scratch,
                env={**apptainer.host_variables(), **dict.fromkeys(own, str(scratch)), **env},
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                preexec_fn=apptainer.as_jobs_user,
            )
            try:
                code = self._show_progress(build, progress)
            finally:
                with suppress(psutil.NoSuchProcess):
                    build.kill()
                    build.wait()
            errors.seek(0)
            said = errors.read()
        reason = apptainer.complaint(said.replace(bytes(scratch), b""))
        if code and any(words in said for words in _NO_SPACE):
            raise OSError(errno.ENOSPC, reason)
        if code:
            raise subprocess.SubprocessError(reason)

    def _show_progress(self, build: psutil.Popen, progress: Callable[[int], str]) -> int:
        """Apptainer reports none, but it writes every layer to disk, and then what is in them."""
        shown = None
        while True:
            with suppress(psutil.TimeoutExpired):
                return build.wait(_POLL_S) or 0
            with suppress(psutil.Error):  # It has just ended.
                written = build.io_counters().write_chars >> _PROGRESS_BITS << _PROGRESS_BITS
                if written != shown:
                    self._entry.progress.write_text(progress(shown := written))

    def _too_large(self, size: int) -> TaskError:
        limit = format_bytes(self._cache.limit_bytes)
        return TaskError(
            "job",
            f"the image takes {format_bytes(size)}, but a user's cache here holds {limit}; "
            f"use a smaller one, or have an admin raise {SIZE_VARIABLE}",
            same_everywhere=True,
        )


def _unpacking(written: int) -> str:
    return f"unpacking, {format_bytes(written)} written"


def _flush_file_system(folder: Path) -> None:
    """After a power cut, no record may vouch for unwritten files. `os.sync` would wait for NFS."""
    descriptor = os.open(folder, os.O_RDONLY)
    ctypes.CDLL(None).syncfs(descriptor)
    os.close(descriptor)


def _size_of(root: Path) -> int:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    return sum(os.lstat(path).st_blocks * 512 for path in paths)


main()
