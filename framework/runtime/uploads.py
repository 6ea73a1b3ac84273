"""The folders that users have uploaded, kept for as long as their jobs' output is."""

import contextlib
import hashlib
import io
import os
import tempfile
import time
from pathlib import Path

from gangline.errors import InvalidRequestError, NotFoundError, UnavailableError
from gangline.framework.store.database import Store
from gangline.protocol import archive
from gangline.protocol.executor_messages import Fetch, Piece

_PIECE_BYTES = 512 << 10
_UNUSED_S = 86400  # How long an upload is kept if no job refers to it.


class Uploads:
    """An upload's id is its SHA-256. Only the user who sent it can use that id."""

    def __init__(self, folder: Path, store: Store, keep_s: float) -> None:
        self._folder, self._store, self._keep_s = folder, store, keep_s

    def add(self, user: str, packed: bytes) -> str:
        try:
            archive.check(io.BytesIO(packed))
        except ValueError as error:
            raise InvalidRequestError(f"the upload is refused: {error}") from None
        upload_id = hashlib.sha256(packed).hexdigest()
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                with open(Path(scratch, upload_id), "wb") as file:
                    file.write(packed)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(file.name, self._path(user, upload_id))
        except OSError as error:
            raise UnavailableError(f"cannot keep the upload in {self._folder}: {error}") from None
        return upload_id

    def renew(self, user: str, upload_id: str) -> None:
        """Check that the upload exists and postpone its expiry, before its job is queued."""
        try:
            os.utime(self._path(user, upload_id))
        except OSError:
            raise NotFoundError("the job's upload is not on the server; submit it anew") from None

    def piece(self, user: str, fetch: Fetch) -> Piece:
        try:
            with self._path(user, fetch.upload_id).open("rb") as file:
                data = os.pread(file.fileno(), _PIECE_BYTES, fetch.offset)
        except (OSError, OverflowError):
            # The executor's digest check will then fail, and report the problem to the user.
            data = b""
        return Piece(task_id=fetch.task_id, offset=fetch.offset, data=data)

    def expire(self) -> None:
        # This runs every hour, so a failed run is simply tried again.
        with contextlib.suppress(UnavailableError, OSError):
            old = [p for p in self._folder.glob("*.tgz") if _age_s(p) > _UNUSED_S]
            used = self._store.uploads_since(time.time() - self._keep_s) if old else ()
            for path in set(old) - {self._path(*each) for each in used}:
                if _age_s(path) > _UNUSED_S:  # A submit may have renewed it meanwhile.
                    path.unlink()

    def _path(self, user: str, upload_id: str) -> Path:
        return self._folder / f"{hashlib.sha256(f'{user} {upload_id}'.encode()).hexdigest()}.tgz"


def _age_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime
