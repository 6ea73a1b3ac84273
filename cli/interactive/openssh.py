"""Let OpenSSH, and the editors that use it, reach a job as the host `gangline-ID`."""

import asyncio
import re
import shlex
import sys
import time
from contextlib import suppress

from gangline.client.connection import Connection
from gangline.client.tunnel import fetch_keys, open_tunnel
from gangline.errors import InvalidRequestError
from gangline.home import home, replace_file
from gangline.ssh.relay import BUFFER_BYTES, relay

_KEEP_KEYS_S = 86400


def ssh_config() -> str:
    """An editor may not have the shell's environment, so this names all that it needs."""
    folder = home().absolute()
    words = ["env", f"GANGLINE_HOME={folder}", sys.executable, "-Pm", "gangline.cli", "ssh-proxy"]
    if unsafe := next((word for word in words if re.search(r"""["'\\\n]|\$\{""", word)), None):
        raise InvalidRequestError(f"OpenSSH's configuration cannot quote {unsafe}")
    command, files = (text.replace("%", "%%") for text in (shlex.join(words), f"{folder}/ssh"))
    # A real host may be named gangline-server.
    hosts = ",".join(f"gangline-{digit}*" for digit in range(1, 10))
    return f"""\
# gangline-12 is rank 0 of job 12, and gangline-12-3 is its rank 3.
Match host {hosts} exec "{command} --keys %h 2>/dev/null; true"
    ProxyCommand {command} %h
    IdentityFile "{files}/%h.key"
    UserKnownHostsFile "{files}/%h.host"
    IdentitiesOnly yes
    StrictHostKeyChecking yes
    UpdateHostKeys no
    ControlPath none
Match all"""


def save_keys(host: str) -> None:
    keys = fetch_keys(Connection(), *_job_and_rank(host))
    folder = home() / "ssh"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in folder.iterdir():
        with suppress(FileNotFoundError):  # Another ssh has just done the same.
            if old.stat().st_mtime < time.time() - _KEEP_KEYS_S:
                old.unlink()
    replace_file(folder / f"{host}.key", keys.private_key, 0o600)
    replace_file(folder / f"{host}.host", f"* {keys.host_key}\n", 0o600)


def proxy(host: str) -> None:
    """OpenSSH's ProxyCommand: our standard input and output become the tunnel."""

    async def run() -> None:
        tunnel = await open_tunnel(Connection(), *_job_and_rank(host))
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(BUFFER_BYTES)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        unused = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        output, _ = await loop.connect_write_pipe(lambda: unused, sys.stdout)
        writer = asyncio.StreamWriter(output, unused, None, loop)
        await relay((reader, writer), tunnel)
        with suppress(OSError):  # ssh has gone.
            await writer.wait_closed()

    asyncio.run(run())


def _job_and_rank(host: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"gangline-(\d{1,18})(?:-(\d{1,9}))?", host, re.ASCII)):
        raise InvalidRequestError(f"{host} is not like gangline-ID or gangline-ID-RANK")
    return int(match[1]), int(match[2] or 0)
