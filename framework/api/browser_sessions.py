"""How `gangline ui` signs a browser in without giving it the user's token.

The link that the command opens is visible in process listings and in the browser's history, so it
carries only a single-use ticket. The page exchanges the ticket for the secret of a browser session.
Tickets and sessions stop working when the token is revoked or the server restarts.
"""

import secrets
import time
from collections import defaultdict, deque

from gangline.errors import AuthenticationError

_TICKET_S, _SESSION_S = 300, 7 * 86400
_MAX_PER_TOKEN = 100


class _ExpiringSecrets:
    def __init__(self, lifetime_s: float) -> None:
        self._lifetime_s = lifetime_s
        self._entries: dict[str, tuple[str, float]] = {}
        self._by_token: defaultdict[str, deque[str]] = defaultdict(deque)

    def add(self, token: str) -> str:
        own = self._by_token[token]
        if len(own) >= _MAX_PER_TOKEN:
            self._entries.pop(own.popleft(), None)
        own.append(secret := secrets.token_urlsafe())
        self._entries[secret] = (token, time.monotonic() + self._lifetime_s)
        return secret

    def find(self, secret: str, consume: bool = False) -> str | None:
        entry = self._entries.pop(secret, None) if consume else self._entries.get(secret)
        return entry[0] if entry and time.monotonic() < entry[1] else None


class BrowserSessions:
    """API thread only: there is no locking."""

    def __init__(self) -> None:
        self._tickets, self._sessions = _ExpiringSecrets(_TICKET_S), _ExpiringSecrets(_SESSION_S)

    def new_ticket(self, token: str) -> str:
        return self._tickets.add(token)

    def redeem(self, ticket: str) -> str:
        if token := self._tickets.find(ticket, consume=True):
            return self._sessions.add(token)
        raise AuthenticationError("this link has been used or has expired; run `gangline ui` again")

    def token_of(self, secret: str) -> str | None:
        return self._sessions.find(secret)
