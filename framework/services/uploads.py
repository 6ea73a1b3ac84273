"""Take the folders that users upload, within each user's bound."""

from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.uploads import Incoming, Uploads
from gangline.framework.services.tokens import Caller


class UploadService:
    """An upload arrives in steps, so that no thread waits for the client between them."""

    def __init__(self, uploads: Uploads, limits: LimitsFile) -> None:
        self._uploads, self._limits = uploads, limits
        self.write, self.keep, self.end = uploads.write, uploads.keep, uploads.end

    def begin(self, caller: Caller, declared_bytes: int) -> Incoming:
        most_bytes = self._limits.current().bounds_for(caller.user).uploads_bytes
        return self._uploads.begin(caller.user, declared_bytes, most_bytes)
