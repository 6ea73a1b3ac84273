"""The folders that users have uploaded, kept for as long as their jobs' output is.

A file is named `OWNER-KEY.tgz`. OWNER is a hash of the user's name, and KEY a hash of that name and
the upload's id. Release fd31358 wrote `KEY.tgz`. Such a file keeps its name, and its owner is found
from the jobs that use it.
"""

import hashlib
import logging
import os
import secrets
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gangline.errors import ForbiddenError, NotFoundError, UnavailableError
from gangline.framework.runtime.archive_check import check_archive
from gangline.framework.runtime.upload_sizes import UploadSizes
from gangline.framework.store.database import Store
from gangline.protocol.executor_messages import Fetch, Piece
from gangline.units import format_bytes

log = logging.getLogger(__name__)

_PIECE_BYTES = 512 << 10
_UNUSED_S = 86400  # How long an upload is kept if no job refers to it.
_SUBMIT_S = 60  # How long after an upload its job may still be on the way.


@dataclass
class Incoming:
    """An upload that is arriving. It holds no open file."""

    path: Path
    user: str
    most_bytes: int
    """The bound on all of the user's uploads."""
    size: int = 0
    reserved_bytes: int = 0
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)


class Uploads:
    """An upload's id is its SHA-256. Only the user who sent it can use that id."""

    def __init__(self, folder: Path, store: Store, keep_s: float) -> None:
        self._folder, self._store, self._keep_s = folder, store, keep_s
        self._sizes = UploadSizes()
        # An owner's lock keeps a file from being deleted just after it was renewed.
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._take_stock()

    def begin(self, user: str, declared_bytes: int, most_bytes: int) -> Incoming:
        """Make room for an upload. `write` and `keep` follow, and in any case `end`."""
        incoming = Incoming(self._folder / f"{secrets.token_hex(16)}.part", user, most_bytes)
        self._store.room.check(declared_bytes)
        self._reserve(incoming, declared_bytes)
        return incoming

    def write(self, incoming: Incoming, data: bytes | bytearray) -> None:
        self._store.room.check(len(data))
        self._reserve(incoming, incoming.size + len(data))
        incoming.size += len(data)
        incoming.digest.update(data)
        with _explained():
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with incoming.path.open("ab") as file:
                file.write(data)

    def keep(self, incoming: Incoming) -> str:
        """Check the archive and store it. Return its id."""
        owner, upload_id = _owner(incoming.user), incoming.digest.hexdigest()
        with _explained():
            check_archive(incoming.path)
            with incoming.path.open("ab") as file:
                os.fsync(file.fileno())
            with self._locks[owner]:
                path = incoming.path.replace(self._find(incoming.user, upload_id))
                self._sizes.forget(incoming.path)
                self._sizes.set(path, owner, incoming.size)
        return upload_id

    def end(self, incoming: Incoming) -> None:
        self._sizes.forget(incoming.path)
        with _explained():
            incoming.path.unlink(missing_ok=True)

    def renew(self, user: str, upload_id: str) -> None:
        """Check that the upload exists and postpone its expiry, before its job is queued."""
        try:
            with self._locks[_owner(user)]:
                os.utime(path := self._find(user, upload_id))
                self._sizes.set(path, _owner(user), path.stat().st_size)
        except OSError:
            raise NotFoundError("the job's upload is not on the server; submit it anew") from None

    def piece(self, user: str, fetch: Fetch) -> Piece:
        try:
            with self._find(user, fetch.upload_id).open("rb") as file:
                data = os.pread(file.fileno(), _PIECE_BYTES, fetch.offset)
        except (OSError, OverflowError):
            # The executor's digest check will then fail, and report the problem to the user.
            data = b""
        return Piece(task_id=fetch.task_id, offset=fetch.offset, data=data)

    def used_bytes(self, user: str) -> int:
        """Free of I/O. It includes uploads that are still arriving."""
        return self._sizes.of(_owner(user))

    def total_bytes(self) -> int:
        """Free of I/O."""
        return self._sizes.total()

    def expire(self) -> None:
        now = time.time()
        try:
            needed = self._used_since(now - self._keep_s) if self._sizes.total() else set()
        except UnavailableError as error:
            log.warning("no upload expires this hour: %s", error)
            return
        for path, owner in self._sizes.owners().items():
            if path not in needed:
                self._delete(path, owner, unless_renewed_since=now - _UNUSED_S)

    def release(self, user: str, ended_before: float) -> int:
        """Delete the user's uploads whose jobs all ended before then. Return the bytes freed."""
        now, freed, mine = time.time(), 0, _owner(user)
        # A recent upload may be waiting for its job, unless that job has already come and gone.
        has_had_job = self._used_since(now - _SUBMIT_S)
        needed = self._used_since(ended_before)
        for path, owner in self._sizes.owners().items():
            if owner == mine and path not in needed:
                freed += self._delete(path, owner, now if path in has_had_job else now - _SUBMIT_S)
        return freed

    def _reserve(self, incoming: Incoming, size: int) -> None:
        user, size = incoming.user, max(size, incoming.reserved_bytes)
        if not self._sizes.set(incoming.path, _owner(user), size, incoming.most_bytes):
            used = format_bytes(self.used_bytes(user) - incoming.reserved_bytes)
            raise ForbiddenError(
                f"{user} has {used} of uploads on the server, and this one would pass the bound of "
                f"{format_bytes(incoming.most_bytes)}; free some with `gangline clean --older-than "
                "7d`, or ask an admin to raise uploads_per_user in the limits file"
            )
        incoming.reserved_bytes = size

    def _delete(self, path: Path, owner: str, unless_renewed_since: float) -> int:
        if path.suffix != ".tgz":
            return 0
        with self._locks[owner]:
            try:
                if path.lstat().st_mtime > unless_renewed_since:
                    return 0
                path.unlink()
            except FileNotFoundError:
                pass  # An admin has deleted it, so it only remains to stop counting it.
            except OSError as error:
                log.warning("cannot delete the upload %s: %s", path, error.strerror)
                return 0
            return self._sizes.forget(path)

    def _take_stock(self) -> None:
        paths = list(self._folder.glob("*"))
        old_owners = {}
        if any(path.suffix == ".tgz" and "-" not in path.name for path in paths):
            uses = self._store.uploads_since(0)
            old_owners = {self._paths(user, each)[1]: _owner(user) for user, each in uses}
        for path in paths:
            try:
                if path.suffix == ".tgz":
                    owner = old_owners.get(path, path.name.rpartition("-")[0])
                    self._sizes.set(path, owner, path.lstat().st_size)
                elif path.suffix == ".part":  # It was arriving when the server stopped.
                    path.unlink()
                elif path.name.startswith("tmp"):  # The same, under release fd31358.
                    shutil.rmtree(path)
            except OSError as error:
                log.warning("cannot take stock of the upload %s: %s", path, error)

    def _used_since(self, at: float) -> set[Path]:
        return {path for use in self._store.uploads_since(at) for path in self._paths(*use)}

    def _find(self, user: str, upload_id: str) -> Path:
        path, old_path = self._paths(user, upload_id)
        return old_path if old_path.exists() else path

    def _paths(self, user: str, upload_id: str) -> tuple[Path, Path]:
        """The file's name, and the one that release fd31358 gave it."""
        both = _hash(f"{user} {upload_id}")
        return self._folder / f"{_owner(user)}-{both}.tgz", self._folder / f"{both}.tgz"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("cannot keep an upload: %s", error)
        raise UnavailableError(f"cannot keep the upload: {error.strerror}") from None


def _owner(user: str) -> str:
    return _hash(user)[:32]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
