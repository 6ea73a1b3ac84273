"""Tokens and permission checks.

The store keeps only a token's SHA-256. A plain hash is enough because tokens are random.
"""

import getpass
import hashlib
import os
import pwd
import re
import secrets
import threading
import time

from gangline.errors import AuthenticationError, ForbiddenError, InvalidRequestError, NotFoundError
from gangline.framework.core.state.jobs import Job
from gangline.framework.store.database import Store
from gangline.framework.store.listing import Ending
from gangline.protocol.api_types import NewToken, TokenView

Caller = TokenView


class Tokens:
    """All tokens, cached in memory so that users can still authenticate while the store fails."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._by_hash = store.tokens_by_hash()

    def owners_token(self, saved: str | None) -> str:
        """An admin token for the server's owner: `saved` if still valid, or else a new one."""
        known = self._by_hash.get(_hash(saved or ""))
        if saved and known and known.admin and known.user == getpass.getuser():
            return saved
        return self._mint(getpass.getuser(), admin=True).token

    def authenticate(self, token: str) -> Caller:
        if caller := self._by_hash.get(_hash(token)):
            return caller
        raise AuthenticationError("the server does not know this token, or it has been revoked")

    def create(self, caller: Caller, user: str, admin: bool) -> NewToken:
        require_admin(caller, "create tokens")
        if not re.fullmatch(r"[A-Za-z_][\w.@-]{0,63}", user, re.ASCII):
            raise InvalidRequestError(f"{user!r} is not a Unix user's name")
        if _is_privileged(user) and not _is_privileged(caller.user):
            raise ForbiddenError(f"only the server's owner can create a token for {user}")
        # A token for root or the server's owner is always an admin token, because its jobs could
        # read the owner's admin token anyway.
        return self._mint(user, admin or _is_privileged(user))

    def visible_to(self, caller: Caller) -> list[TokenView]:
        return [t for t in self._by_hash.values() if caller.admin or t.user == caller.user]

    def revoke(self, caller: Caller, token_id: int) -> TokenView:
        token = next((t for t in self.visible_to(caller) if t.id == token_id), None)
        if token is None:
            raise NotFoundError(f"there is no token {token_id}; see `gangline token list`")
        if _is_privileged(token.user) and not _is_privileged(caller.user):
            raise ForbiddenError(f"only the server's owner can revoke a token of {token.user}")
        with self._lock:
            self._store.delete_token(token_id)
            self._by_hash = {digest: t for digest, t in self._by_hash.items() if t is not token}
        return token

    def _mint(self, user: str, admin: bool) -> NewToken:
        token, now = f"gl_{secrets.token_urlsafe()}", time.time()
        with self._lock:
            view = self._store.add_token(_hash(token), user, admin, now)
            self._by_hash = {**self._by_hash, _hash(token): view}
        return NewToken(id=view.id, user=user, admin=admin, created_at=now, token=token)


def require_admin(caller: Caller, what: str) -> None:
    if not caller.admin:
        raise ForbiddenError(f"only an admin can {what}")


def is_owner_or_admin(caller: Caller, job: Job | Ending) -> bool:
    return caller.admin or caller.user == job.user


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _is_privileged(user: str) -> bool:
    """Whether the user is root or the server's owner, or another name for one of their uids."""
    try:
        return user in ("root", getpass.getuser()) or pwd.getpwnam(user).pw_uid in (0, os.getuid())
    except KeyError:
        return False
