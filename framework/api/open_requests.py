"""How many requests each user may have open, and how much memory those may take."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gangline.errors import ForbiddenError, UnavailableError

MAX_UNREAD_BYTES = 128 << 20
# Shares of the server's connections. Streams stop first, so that their user can still cancel a job.
_USERS_STREAMS, _USERS_REQUESTS, _ALL_STREAMS, _ALL_REQUESTS = 0.5, 0.6, 0.8, 0.9


@dataclass
class UsersRequests:
    count: int = 0
    streams: int = 0
    unread_bytes: int = 0
    """The size of the responses, other than streams, that clients have yet to read."""
    large_bodies: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    uploads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(8))


class OpenRequests:
    """API thread only: there is no locking."""

    def __init__(self, most_connections: int) -> None:
        self._most, self._count = most_connections, 0
        self._by_user: defaultdict[str, UsersRequests] = defaultdict(UsersRequests)

    @contextmanager
    def counted(self, user: str, is_stream: bool) -> Iterator[UsersRequests]:
        own = self._by_user[user]
        if is_stream and own.streams >= int(self._most * _USERS_STREAMS):
            raise ForbiddenError(
                f"{user} has {own.streams} streams open, the most for one user; "
                "stop some of your `logs --follow`, `run`, `exec` or `forward` commands"
            )
        if own.count >= int(self._most * _USERS_REQUESTS):
            raise ForbiddenError(
                f"{user} has {own.count} requests open, the most for one user; send fewer at a time"
            )
        if self._count >= int(self._most * (_ALL_STREAMS if is_stream else _ALL_REQUESTS)):
            raise UnavailableError(
                f"the server has {self._count} requests open, the most that it can; try again later"
            )
        self._add(own, is_stream, 1)
        try:
            yield own
        finally:
            self._add(own, is_stream, -1)

    def _add(self, own: UsersRequests, is_stream: bool, change: int) -> None:
        self._count += change
        own.count += change
        own.streams += change * is_stream
