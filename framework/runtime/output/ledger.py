"""Count the bytes of output that each user keeps on the server."""

import sys
import threading
from collections import Counter
from collections.abc import Callable

from gangline.errors import ForbiddenError
from gangline.units import format_bytes


class Ledger:
    """Thread-safe, and free of I/O."""

    def __init__(self, bound_bytes: Callable[[str], int]) -> None:
        self._bound_bytes = bound_bytes
        self._lock = threading.Lock()
        self._by_job: dict[int, tuple[str, int]] = {}
        self._by_user = Counter[str]()
        self.total_bytes = 0

    def add(self, job_id: int, user: str, size: int) -> None:
        with self._lock:
            self._put(job_id, user, self._take(job_id) + size)

    def set(self, job_id: int, user: str, size: int) -> None:
        with self._lock:
            self._take(job_id)
            self._put(job_id, user, size)

    def drop(self, job_id: int) -> None:
        with self._lock:
            self._take(job_id)

    def jobs_of(self, user: str) -> list[int]:
        with self._lock:
            jobs = self._by_job.copy()
        return sorted(job_id for job_id, (owner, _) in jobs.items() if owner == user)

    def room_bytes(self, user: str) -> int:
        return max(0, self._bound_bytes(user) - self._by_user[user])

    def check_room(self, user: str) -> int:
        """Like `room_bytes`, but raises ForbiddenError if there is none."""
        if room := self.room_bytes(user):
            return room
        used, bound = map(format_bytes, (self._by_user[user], self._bound_bytes(user)))
        raise ForbiddenError(
            f"{user} keeps {used} of output on the server, and the bound is {bound} "
            "(output_per_user in the limits file); free some with "
            "`gangline clean --older-than 7d`, or ask an admin to raise it"
        )

    def _put(self, job_id: int, user: str, size: int) -> None:
        self._by_job[job_id] = sys.intern(user), size
        self._by_user[user] += size
        self.total_bytes += size

    def _take(self, job_id: int) -> int:
        user, size = self._by_job.pop(job_id, ("", 0))
        self._by_user[user] -= size
        self.total_bytes -= size
        return size
