"""Run a job as the user who owns it, and fail the job if that is impossible.

A Mesos agent normally starts the executor as that user. An agent with --no-switch_user does not,
and neither does the standalone backend. In those cases an executor that runs as root switches to
the user when it starts the ranks.
"""

import codecs
import contextlib
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass

from gangline.executor.errors import TaskError


@dataclass(frozen=True)
class Identity:
    uid: int
    gid: int
    groups: list[int]


def identity_to_assume(user: str | None) -> Identity | None:
    """The identity to switch to, or None if no user is named or we already run as that user."""
    if user is None:
        return None
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise TaskError("job", f"there is no user {user}") from None
    if entry.pw_uid == os.getuid():
        return None
    if os.getuid() != 0:
        raise TaskError("job", f"the executor is neither {user} nor root, so cannot run as {user}")
    return Identity(entry.pw_uid, entry.pw_gid, os.getgrouplist(user, entry.pw_gid))


@contextlib.contextmanager
def acting_as(identity: Identity | None) -> Iterator[None]:
    """Temporarily take the job user's permissions, for access to paths that the job names."""
    with contextlib.ExitStack() as undo:
        if identity:
            undo.callback(os.setgroups, os.getgroups())
            os.setgroups(identity.groups)
            undo.callback(os.setegid, os.getegid())
            os.setegid(identity.gid)
            undo.callback(os.seteuid, os.geteuid())
            os.seteuid(identity.uid)
        yield


@contextlib.contextmanager
def with_umask(umask: int | None) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if umask is not None:
            undo.callback(os.umask, os.umask(umask))
        yield


def become(identity: Identity) -> None:
    """Take the job user's permissions for good."""
    codecs.lookup("idna")  # Sockets import it on first use, and that user may be unable to.
    os.setgroups(identity.groups)
    os.setgid(identity.gid)
    os.setuid(identity.uid)


def keep_acting_user() -> None:
    """For a child forked inside `acting_as`: give up the way back to root."""
    os.setresgid(*[os.getegid()] * 3)
    os.setresuid(*[os.geteuid()] * 3)
