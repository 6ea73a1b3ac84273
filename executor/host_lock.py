"""A lock among all of a host's executors, which needs no file that a user could tamper with.

The lock is a name in Linux's abstract socket namespace. Such a name has no owner or mode, cannot be
deleted or replaced, and stays bound until the last process that inherited the socket is gone.

The holder also flocks a file in the runtime folder if it can, for the executors that do not see
the name: those of earlier releases, and those in another network namespace. Any user can meddle
with that file, so it keeps us out only while an executor holds it.
"""

import errno
import fcntl
import hashlib
import logging
import os
import re
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import psutil

from gangline.discovery.runtime import runtime_folder, runtime_path

log = logging.getLogger(__name__)

_LONGEST_ADDRESS_BYTES = 108


def try_lock(name: str, cleanup: ExitStack) -> tuple[int, ...] | None:
    """The descriptors that hold the lock until `cleanup` closes, or None if it is taken.

    Never waits. Raises OSError.
    """
    file_name = f"{quote(name, safe='')}.lock"
    with ExitStack() as held:
        try:
            if sys.platform == "linux":
                descriptors = (_bind(file_name, held), *_flock_if_possible(file_name, held))
            else:
                descriptors = (_flock(file_name, held),)
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EWOULDBLOCK):
                return None
            raise
        cleanup.push(held.pop_all())
    return descriptors


def _bind(file_name: str, cleanup: ExitStack) -> int:
    """The digest keeps clusters with different runtime folders apart. The rest is for `ss`."""
    digest = hashlib.sha256(bytes(runtime_path().absolute() / file_name)).hexdigest()[:16]
    lock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    lock.bind(f"\0gangline/{digest}/{file_name}"[:_LONGEST_ADDRESS_BYTES])
    return lock.fileno()


def _flock_if_possible(file_name: str, cleanup: ExitStack) -> tuple[int, ...]:
    """Raises BlockingIOError if an executor may be holding the file."""
    path = runtime_path() / file_name
    try:
        return (_flock(file_name, cleanup),)
    except OSError as error:
        holders = _holders(path)
        holder_is_hidden = error.errno == errno.EWOULDBLOCK and not holders
        if holder_is_hidden or any(map(_may_be_executor, holders)):
            raise BlockingIOError(errno.EWOULDBLOCK, "an executor may hold it") from error
        log.warning("locking without %s, which is out of reach: %s", path, error.strerror)
        return ()


def _flock(file_name: str, cleanup: ExitStack) -> int:
    path, flags = runtime_folder() / file_name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        # Override the umask: the next job may belong to another user, who must open this file.
        os.fchmod(descriptor, 0o644)
    except FileExistsError:
        descriptor = os.open(path, flags)
    cleanup.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return descriptor


def _holders(path: Path) -> list[int]:
    """The processes that locked the file. Inside a pid namespace, only those that live there."""
    try:
        inode, table = path.lstat().st_ino, Path("/proc/locks").read_text()
    except OSError:
        return []
    # A row is "1: FLOCK ADVISORY WRITE pid major:minor:inode 0 EOF". The device numbers are no
    # help: on btrfs and overlayfs they differ from those of stat(2).
    rows = re.findall(rf"(?m)^\d+: (?:FLOCK|LEASE) +\w+ +\w+ +([1-9]\d*) \S+:{inode} ", table)
    return list(map(int, rows))


def _may_be_executor(pid: int) -> bool:
    try:
        return "gangline.executor" in psutil.Process(pid).cmdline()
    except psutil.ZombieProcess:
        return False
    except psutil.Error:  # It has exited, or /proc hides other users' processes.
        return not _has_exited(pid)


def _has_exited(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    return False
