"""Who may connect to the SSH server, and where they may forward to."""

import asyncio
import socket
from contextlib import ExitStack
from functools import partial
from typing import Any

from gangline.executor.ssh.files import Files
from gangline.executor.ssh.sessions import Sessions
from gangline.executor.ssh.setup import Setup
from gangline.protocol.executor_messages import Launch
from gangline.ssh.calling import cause
from gangline.ssh.keys import keys_for, private_host_key
from gangline.ssh.library import SETTINGS, asyncssh

_LOGIN_S = 30
_LOOPBACK = ("127.0.0.1", "::1")


class Keys:
    def __init__(self, launch: Launch) -> None:
        assert launch.ssh_seed
        self.host = asyncssh.import_private_key(private_host_key(launch.ssh_seed))
        texts = {rank: keys_for(launch.ssh_seed, rank).private_key for rank in launch.ranks}
        self.ranks = {asyncssh.import_private_key(v).public_data: k for k, v in texts.items()}
        """By public key."""


async def listen(setup: Setup, keys: Keys, sessions: Sessions) -> asyncssh.SSHAcceptor:
    return await asyncssh.listen(
        sock=socket.socket(fileno=setup.listener),
        server_factory=partial(_Connection, setup.workplace.launch, keys),
        process_factory=sessions.serve,
        sftp_factory=partial(Files, setup.workplace),
        allow_scp=True,
        server_host_keys=[keys.host],
        login_timeout=_LOGIN_S,
        line_editor=False,
        agent_forwarding=False,
        **SETTINGS,
    )


class _Connection(asyncssh.SSHServer):
    """One connection. Its sessions find `rank` and `cleanup` in its extra information."""

    def __init__(self, launch: Launch, keys: Keys) -> None:
        self._launch, self._keys = launch, keys
        self._cleanup = ExitStack()

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        conn.set_extra_info(cleanup=self._cleanup)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cleanup.close()

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        rank = self._keys.ranks.get(key.public_data)
        self._connection.set_extra_info(rank=rank)
        return rank is not None

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Any:
        """Every name of this host leads to the port, whichever address a program listens on."""
        launch = self._launch
        names = ("localhost", *_LOOPBACK, launch.address, launch.hostnames[launch.host_index])
        return dest_host in names and self._forward(dest_port)

    async def _forward(self, port: int) -> asyncssh.SSHForwarder:
        loop = asyncio.get_running_loop()
        for address in (*_LOOPBACK, self._launch.address):
            try:
                _, program = await loop.create_connection(_Forwarder, address, port)
            except OSError as error:
                problem = cause(error)
            else:
                return _Forwarder(program)
        raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, problem)


class _Forwarder(asyncssh.SSHForwarder):
    """asyncssh's own stays open if the program closes its side first, and `ssh -W` then hangs."""

    def eof_received(self) -> bool:
        if not (other_side_is_open := super().eof_received()):
            self.close()
        return other_side_is_open
