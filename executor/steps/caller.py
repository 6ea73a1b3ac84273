"""One run of `client.sh`, as the SSH server sees it."""

import asyncio
import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from gangline.executor.process_tree import is_alive
from gangline.executor.ssh.pipes import Pipe

_POLL_S = 0.002
_FILES = ("words", "code", "signals", "out", "err")


class Caller:
    umask: int
    directory: str
    program: str
    words: list[str]
    env: dict[str, str]

    def __init__(self, folder: str, pid: int) -> None:
        self._pid = pid
        self._paths = {name: Path(folder, f"{pid}.{name}") for name in _FILES}
        self._opened = ExitStack()
        loop = asyncio.get_running_loop()
        self.wants_stop: asyncio.Future[None] = loop.create_future()
        """It was signalled, has died, or can print no more."""
        self.wants_kill: asyncio.Future[None] = loop.create_future()
        """It has had a second Ctrl-C."""

    async def open(self) -> None:
        """Raises OSError or psutil.Error if it has died. Call `close` either way."""
        try:
            process = psutil.Process(self._pid)
            self.env = process.environ()
            words = os.fsdecode(self._paths["words"].read_bytes()).split("\0")[:-1]
            umask, self.directory, self.program, *self.words = words
            self.umask = int(umask, 8)
            self._code = self._opened.enter_context(self._paths["code"].open("wb", buffering=0))
            self._out = await self._open_for_writing("out", process)
            self._err = await self._open_for_writing("err", process)
            signals = Pipe(os.open(self._paths["signals"], os.O_RDONLY | os.O_NONBLOCK))
            self._opened.callback(signals.close)
            # asyncio keeps only a weak reference to a task.
            self._listening = asyncio.create_task(self._listen(signals))
            if not is_alive(process):  # Its FIFO would then never signal an end.
                self.stop()
        finally:
            for path in self._paths.values():
                path.unlink(missing_ok=True)

    async def write_output(self, data: bytes) -> None:
        if not await self._out.write(data):
            self.stop()

    async def write_errors(self, data: bytes) -> None:
        await self._err.write(data)

    async def say(self, message: str) -> None:
        await self.write_errors(os.fsencode(f"gangline: {message}\n"))

    def stop(self) -> None:
        if not self.wants_stop.done():
            self.wants_stop.set_result(None)

    def set_exit_code(self, code: int) -> None:
        with suppress(OSError):  # On a full disk, the client exits with 255.
            self._code.write(b"%d\n" % code)

    def close(self) -> None:
        self._opened.close()

    async def _open_for_writing(self, name: str, process: psutil.Process) -> Pipe:
        while True:
            try:
                pipe = Pipe(os.open(self._paths[name], os.O_WRONLY | os.O_NONBLOCK))
            except OSError as error:
                if error.errno != errno.ENXIO or not is_alive(process):
                    raise
                await asyncio.sleep(_POLL_S)  # Its `cat` has yet to open the other end.
            else:
                self._opened.callback(pipe.close)
                return pipe

    async def _listen(self, signals: Pipe) -> None:
        async def take(lines: bytes) -> None:
            self.stop()
            if b"kill" in lines and not self.wants_kill.done():
                self.wants_kill.set_result(None)

        await signals.copy_to(take)
        self.stop()
