"""Run a job as its own user, or not at all.

An agent normally starts the executor as that user. One with --no-switch_user does not, nor does
the standalone backend. An executor that is root then starts the ranks as the user itself.
"""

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
    """None if we are that user already."""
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
    """Touch the job's own paths with no more than the job's rights."""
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
