"""How much room each user's uploads take."""

import threading
from collections import Counter
from pathlib import Path


class UploadSizes:
    """Thread-safe, and free of I/O."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[Path, tuple[str, int]] = {}
        self._totals = Counter[str]()

    def set(self, path: Path, owner: str, size: int, most: float = float("inf")) -> bool:
        """Record a file's size. If that would put its owner over `most`, return False instead."""
        with self._lock:
            old_owner, old_size = self._files.get(path, (owner, 0))
            if size > old_size and self._totals[owner] + size - old_size > most:
                return False
            self._files[path] = owner, size
            self._totals[old_owner] -= old_size
            self._totals[owner] += size
            return True

    def forget(self, path: Path) -> int:
        with self._lock:
            owner, size = self._files.pop(path, ("", 0))
            self._totals[owner] -= size
            return size

    def owners(self) -> dict[Path, str]:
        with self._lock:
            return {path: owner for path, (owner, _) in self._files.items()}

    def of(self, owner: str) -> int:
        return self._totals[owner]

    def total(self) -> int:
        with self._lock:
            return self._totals.total()
