"""Take a script's requests for steps and remote shells. Only the gang's first host does this."""

import asyncio
import os
from contextlib import closing

import psutil

from gangline.executor.ssh.pipes import Pipe
from gangline.executor.steps.caller import Caller
from gangline.executor.steps.coordinator import Coordinator
from gangline.executor.steps.folder import REMOTE_SHELL
from gangline.executor.steps.options import HELP, StepError, parse_step
from gangline.executor.workplace import Workplace


class Requests:
    def __init__(self, workplace: Workplace) -> None:
        assert workplace.steps
        self._folder, self._coordinator = workplace.steps, Coordinator(workplace.launch)
        self._serving: dict[asyncio.Task[None], Caller] = {}
        self._stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unfinished_line = b""
        # As a writer too, so that it does not end each time that a client closes it.
        fifo = Pipe(os.open(self._folder.requests, os.O_RDWR))
        self._reading = asyncio.create_task(fifo.copy_to(self._take, until=self._stopping))

    async def stop(self) -> None:
        """Stop every step, and wait until its client has all its output."""
        self._folder.requests.unlink(missing_ok=True)
        self._stopping.set_result(None)
        await self._reading
        for caller in self._serving.values():
            caller.stop()
        if self._serving:
            await asyncio.wait(self._serving)

    async def _take(self, data: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in filter(bytes.isdigit, lines):
            caller = Caller(self._folder.path, int(line))
            task = asyncio.create_task(self._serve(caller))
            self._serving[task] = caller
            task.add_done_callback(self._serving.pop)

    async def _serve(self, caller: Caller) -> None:
        with closing(caller):
            try:
                await caller.open()
            except (OSError, psutil.Error):
                return  # It has been killed.
            try:
                code = await self._run(caller)
            except StepError as error:
                await caller.say(str(error))
                code = 2
            caller.set_exit_code(code)

    async def _run(self, caller: Caller) -> int:
        if caller.program == REMOTE_SHELL:
            return await self._coordinator.run_remote_shell(caller)
        if step := parse_step(caller.words[1:]):
            return await self._coordinator.run_step(caller, step)
        await caller.write_output(HELP.encode())
        return 0
