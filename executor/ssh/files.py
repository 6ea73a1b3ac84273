"""SFTP and scp, which see the files that the ranks see."""

import os

from gangline.executor.workplace import Workplace
from gangline.ssh.library import asyncssh

_MOST_LINKS = 40  # as in Linux


class Files(asyncssh.SFTPServer):
    """A relative path starts from the job's directory."""

    def __init__(self, workplace: Workplace, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        container = workplace.container
        self._root = b"/proc/self/fd/%d" % container.root if container else b""
        self._directory = os.fsencode(workplace.launch.directory or os.getcwd())

    def map_path(self, path: bytes) -> bytes:
        """The last part is left as it is, since the request may be about a link itself."""
        folder, name = os.path.split(os.path.join(self._directory, path))
        if not self._root:
            return os.path.join(folder, name)
        if name == b"..":
            return self._root + self.realpath(path)
        return self._root + os.path.join(self.realpath(folder), name)

    def realpath(self, path: bytes) -> bytes:
        """The kernel would follow an image's absolute links from the host's root."""
        resolved, links = b"/", 0
        parts = os.path.join(self._directory, path).split(b"/")
        while parts:
            following = os.path.normpath(os.path.join(resolved, parts.pop(0)))
            if os.path.islink(self._root + following) and (links := links + 1) <= _MOST_LINKS:
                target = os.readlink(self._root + following)
                resolved = b"/" if target.startswith(b"/") else resolved
                parts[:0] = target.split(b"/")
            else:
                resolved = following
        return resolved

    def open(self, path: bytes, pflags: int, attrs: asyncssh.SFTPAttrs) -> object:
        return super().open(self.realpath(path), pflags, attrs)

    def stat(self, path: bytes) -> os.stat_result:
        return os.stat(self._root + self.realpath(path))

    def readlink(self, path: bytes) -> bytes:
        return os.readlink(self.map_path(path))

    def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        os.symlink(oldpath, self.map_path(newpath))

    def exit(self) -> None:
        self.channel.exit(0)  # Without a status, scp copies the file and then exits with 1.
