"""How `gangline ui` lets a browser in without handing it the token.

The link that it opens shows in process listings and in the browser's history. So the link carries
a ticket that works once, for which the page gets a pass. Both stand for the token, die with it, and
are forgotten at a restart.
"""

import secrets
import time

from gangline.errors import AuthenticationError

_TICKET_S, _PASS_S = 300, 7 * 86400
_MOST = 10_000


class _Expiring:
    def __init__(self, lifetime_s: float) -> None:
        self._lifetime_s = lifetime_s
        self._entries: dict[str, tuple[str, float]] = {}

    def add(self, token: str) -> str:
        if len(self._entries) >= _MOST:
            del self._entries[next(iter(self._entries))]
        secret = secrets.token_urlsafe()
        self._entries[secret] = (token, time.monotonic() + self._lifetime_s)
        return secret

    def find(self, secret: str, spend: bool = False) -> str | None:
        entry = self._entries.pop(secret, None) if spend else self._entries.get(secret)
        return entry[0] if entry and time.monotonic() < entry[1] else None


class BrowserSessions:
    """For the API's own thread alone."""

    def __init__(self) -> None:
        self._tickets, self._passes = _Expiring(_TICKET_S), _Expiring(_PASS_S)

    def new_ticket(self, token: str) -> str:
        return self._tickets.add(token)

    def redeem(self, ticket: str) -> str:
        if token := self._tickets.find(ticket, spend=True):
            return self._passes.add(token)
        raise AuthenticationError("this link has been used or has expired; run `gangline ui` again")

    def token_of(self, secret: str) -> str | None:
        return self._passes.find(secret)
