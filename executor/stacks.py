"""Answer the scheduler's requests for the ranks' Python stacks."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import psutil

from gangline.executor.identity import Identity
from gangline.executor.inbox import Link, RankExited
from gangline.executor.process_tree import ProcessTree
from gangline.executor.processes import Ranks
from gangline.executor.py_spy import StackError, main_thread_frames
from gangline.protocol.executor_messages import Frame, Launch, RankStack, Stacks, TakeStacks

_PROCESS_TIMEOUT_S, _REQUEST_TIMEOUT_S = 5, 10  # The scheduler waits for 15 s.
_READERS = 4
_KEPT_ANSWERS = 16
_MAX_SCRIPTS_PER_RANK, _MAX_FRAMES, _MAX_CHARACTERS = 16, 64, 200


class StackReader:
    """Reads the stacks off the main thread, once for each request.

    A rank with several scripts, as under torchrun, has a stack for each. Only the scheduler sees
    the whole gang, and so can tell which of them is odd.
    """

    def __init__(
        self,
        launch: Launch,
        identity: Identity | None,
        link: Link,
        ranks: Ranks,
        exits: Mapping[int, RankExited],
    ) -> None:
        """`exits` is by rank, and the caller keeps it up to date."""
        self._launch, self._identity, self._link = launch, identity, link
        self._ranks, self._exits = ranks, exits
        self._worker = ThreadPoolExecutor(1)
        self._answers: dict[str, Future[Stacks]] = {}

    def answer(self, request: TakeStacks) -> None:
        """The scheduler repeats a request until it has the answer, which may get lost."""
        if request.task_id != self._launch.task_id:
            return
        answer = self._answers.get(request.request_id)
        if answer is None:
            deadline = time.monotonic() + _REQUEST_TIMEOUT_S
            answer = self._worker.submit(self._take, request, deadline)
            self._answers[request.request_id] = answer
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
        elif not answer.done():
            return
        answer.add_done_callback(lambda done: self._link.send_unreliable(done.result()))

    def _take(self, request: TakeStacks, deadline: float) -> Stacks:
        tree = ProcessTree()
        living = self._ranks.living(tree)
        stacks, reads = [], []
        for rank in self._ranks.pids.keys() - {rank for rank, _ in living}:
            code = f" with code {exited.exit_code}" if (exited := self._exits.get(rank)) else ""
            stacks.append(RankStack(rank=rank, problem=f"exited{code}"))
        with ThreadPoolExecutor(_READERS) as readers:
            for rank, process in living:
                if scripts := tree.python_scripts(process)[:_MAX_SCRIPTS_PER_RANK]:
                    reads += [readers.submit(self._read, rank, each, deadline) for each in scripts]
                # A script that only waits for its step is not that step's rank 0.
                elif not (
                    self._launch.script and living[1:] and process.pid == self._ranks.pids.get(0)
                ):
                    stacks.append(RankStack(rank=rank, problem="had no Python process"))
        stacks += [read.result() for read in reads]
        stacks.sort(key=lambda stack: stack.rank)
        return Stacks(task_id=request.task_id, request_id=request.request_id, ranks=tuple(stacks))

    def _read(self, rank: int, script: psutil.Process, deadline: float) -> RankStack:
        timeout_s = min(_PROCESS_TIMEOUT_S, deadline - time.monotonic())
        frames, problem = [], None
        try:
            frames = main_thread_frames(script.pid, self._identity, timeout_s)[:_MAX_FRAMES]
        except StackError as error:
            problem = f"could not be read ({str(error)[:_MAX_CHARACTERS]})"
        with suppress(psutil.Error):  # It has just exited.
            # A stopped rank holds the others up, even if its stack is the same as theirs.
            if script.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                problem = "stopped on a signal"
        return RankStack(rank=rank, frames=tuple(map(self._shorten, frames)), problem=problem)

    def _shorten(self, frame: Frame) -> Frame:
        file = frame.file
        if self._launch.directory:
            file = file.removeprefix(f"{self._launch.directory}/")
        return replace(
            frame, function=frame.function[:_MAX_CHARACTERS], file=file[-_MAX_CHARACTERS:]
        )
