"""Take the folders that users upload."""

from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services.tokens import Caller


class UploadService:
    def __init__(self, uploads: Uploads) -> None:
        self._uploads = uploads

    def add(self, caller: Caller, packed: bytes) -> str:
        return self._uploads.add(caller.user, packed)
