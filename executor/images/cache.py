"""One user's unpacked images on this host. Everything here runs as that user.

Each image has a folder. A task holds a shared lock on it, which its ranks inherit, and eviction
needs the exclusive one. systemd-tmpfiles spares a locked folder too.
"""

import fcntl
import os
import shutil
import stat
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gangline.executor.errors import TaskError
from gangline.images.manifests import Description
from gangline.protocol import codec
from gangline.units import parse_bytes

FOLDER_VARIABLE, SIZE_VARIABLE = "GANGLINE_IMAGE_CACHE", "GANGLINE_IMAGE_CACHE_SIZE"
_DEFAULT_FOLDER, _DEFAULT_SIZE = "/var/tmp", "100G"
# On these, hosts would share a cache without sharing its locks, and overlays do not work.
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "fuse")


@dataclass(frozen=True)
class CachedImage:
    description: Description
    size_bytes: int


class Entry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / "root"
        self.scratch = folder / "scratch"
        self.progress = folder / "progress"
        self.pull_lock = folder / "pull.lock"
        self.oldest_file = folder / "oldest"
        """Older than the image's files and never read, so a cleaner of old files takes it first."""
        self._record = folder / "image.json"

    def read(self) -> CachedImage | None:
        """None unless the image is whole."""
        with suppress(OSError, ValueError):
            if self.oldest_file.exists():
                return codec.decode(self._record.read_bytes(), CachedImage)
        return None

    def mark_whole(self, image: CachedImage) -> None:
        self._record.write_bytes(codec.encode(image))

    def clear(self) -> None:
        """Delete the image, or what a killed pull has left of it."""
        self._record.unlink(missing_ok=True)
        remove_tree(self.root)
        remove_tree(self.scratch)

    def hold(self) -> int:
        """Keep the entry from eviction until the returned descriptor is closed."""
        while True:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if (descriptor := self._lock(fcntl.LOCK_SH)) is not None:
                os.utime(descriptor)
                return descriptor

    def evict(self) -> bool:
        """Returns False if it is in use."""
        if (descriptor := self._lock(fcntl.LOCK_EX)) is None:
            return False
        try:
            self._record.unlink(missing_ok=True)
            # Free its name first, so that a task that wants it need not wait for the deletion.
            remove_tree(self.folder.rename(self.folder.with_name(f"evicted-{uuid.uuid4().hex}")))
        finally:
            os.close(descriptor)
        return True

    def used_at(self) -> float:
        with suppress(FileNotFoundError):  # Another task has just evicted it.
            return self.folder.stat().st_mtime
        return 0

    def _lock(self, mode: int) -> int | None:
        try:
            descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            return None
        with suppress(BlockingIOError, FileNotFoundError):  # It is locked, or was just evicted.
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), self.folder.stat()):
                return descriptor
        os.close(descriptor)
        return None


class ImageCache:
    def __init__(self) -> None:
        """Raises TaskError if this host has no usable place for it."""
        parent = Path(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER).absolute()
        self.folder = parent / f"gangline-images-{os.geteuid()}"
        try:
            self.limit_bytes = parse_bytes(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
        except ValueError as error:
            raise TaskError("cluster", f"{SIZE_VARIABLE}: {error}") from None
        if problem := self._problem():
            cure = f"set {FOLDER_VARIABLE} to a local folder in which every user can write"
            raise TaskError("cluster", f"the image cache {self.folder} {problem}; {cure}")

    def entry(self, key: str) -> Entry:
        return Entry(self.folder / key)

    def trim(self, room_bytes: int = 0, disk_bytes: int = 0) -> None:
        """Evict the images that were used longest ago, and all that killed pulls have left.

        It stops once `room_bytes` more would fit the limit, and the disk has `disk_bytes` free.
        """
        entries = sorted(map(Entry, self.folder.iterdir()), key=Entry.used_at)
        whole = {entry: image.size_bytes for entry in entries if (image := entry.read())}
        for entry in entries:
            if entry not in whole:
                entry.evict()
        excess = sum(whole.values()) + room_bytes - self.limit_bytes
        for entry, size in whole.items():
            if (excess > 0 or self.free_bytes() < disk_bytes) and entry.evict():
                excess -= size

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def _problem(self) -> str | None:
        if (kind := _file_system(self.folder.parent)).startswith(_NETWORK_FILE_SYSTEMS):
            return f"would be on {kind}, which is no local disk"
        try:
            with suppress(FileExistsError):
                self.folder.mkdir(mode=0o700)
            status = self.folder.lstat()
        except OSError as error:
            return f"cannot be made: {error.strerror}"
        # Another user could have made it first, and would then choose what this one runs.
        private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
        return None if private and stat.S_ISDIR(status.st_mode) else "is not private to its user"


def remove_tree(top: Path) -> None:
    """Like rmtree, but an image may have folders that even their owner cannot write."""
    for folder, subfolders, _ in os.walk(top):
        for name in subfolders:
            if not os.path.islink(path := os.path.join(folder, name)):
                os.chmod(path, 0o700)
    with suppress(FileNotFoundError):
        shutil.rmtree(top)


def _file_system(folder: Path) -> str:
    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    real = folder.resolve()
    return next((kinds[each] for each in (real, *real.parents) if each in kinds), "")
