"""How `gangline ui` signs a browser in without giving it the user's token.

The link that the command opens is visible in process listings and in the browser's history, so it
carries only a single-use ticket. The page exchanges the ticket for the secret of a browser session.
Tickets and sessions stop working when the token is revoked or the server restarts.

The page keeps the secret in its origin's local storage. A cookie would also be sent to every other
port of the host, such as one that `gangline forward` has led to a job.
"""

import re
import secrets
import time
from collections import defaultdict, deque

from gangline.errors import AuthenticationError, ForbiddenError

_TICKET_S, _SESSION_S = 300, 7 * 86400
_MAX_PER_TOKEN = 100
_SESSION_PREFIX = "session."
_ALLOWED_CHANGES = re.compile(r"/v1/(jobs/[^/]+/(cancel|retry)|cancel)|/ui/sign-out")


class _ExpiringSecrets:
    def __init__(self, lifetime_s: float, prefix: str = "") -> None:
        self._lifetime_s, self._prefix = lifetime_s, prefix
        self._entries: dict[str, tuple[str, float]] = {}
        self._by_token: defaultdict[str, deque[str]] = defaultdict(deque)

    def add(self, token: str) -> str:
        own = self._by_token[token]
        if len(own) >= _MAX_PER_TOKEN:
            self._entries.pop(own.popleft(), None)
        own.append(secret := self._prefix + secrets.token_urlsafe())
        self._entries[secret] = (token, time.monotonic() + self._lifetime_s)
        return secret

    def find(self, secret: str, consume: bool = False) -> str | None:
        entry = self._entries.pop(secret, None) if consume else self._entries.get(secret)
        return entry[0] if entry and time.monotonic() < entry[1] else None


class BrowserSessions:
    """API thread only: there is no locking."""

    def __init__(self) -> None:
        self._tickets = _ExpiringSecrets(_TICKET_S)
        self._sessions = _ExpiringSecrets(_SESSION_S, _SESSION_PREFIX)

    def new_ticket(self, token: str) -> str:
        return self._tickets.add(token)

    def redeem(self, ticket: str) -> str:
        if token := self._tickets.find(ticket, consume=True):
            return self._sessions.add(token)
        raise AuthenticationError("this link has been used or has expired; run `gangline ui` again")

    def end(self, secret: str) -> None:
        self._sessions.find(secret, consume=True)

    def token_of(self, secret: str) -> str:
        """The token that a session's secret stands for. Any other secret is itself the token."""
        if not secret.startswith(_SESSION_PREFIX):
            return secret
        if token := self._sessions.find(secret):
            return token
        raise AuthenticationError(
            "your session has ended, as sessions do after a week or when the server restarts; "
            "sign in again"
        )


def check_rights(secret: str, method: str, path: str) -> None:
    """Refuse what a browser session may not do."""
    is_change = method != "GET"
    if secret.startswith(_SESSION_PREFIX) and is_change and not _ALLOWED_CHANGES.fullmatch(path):
        raise ForbiddenError("a browser session can only read, cancel and retry jobs")
