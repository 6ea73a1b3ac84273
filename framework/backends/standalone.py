"""A backend for one machine without Mesos. It makes its own offers and runs the usual executor."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from gangline.discovery import Inventory
from gangline.framework.backends.base import (
    EXECUTOR_COMMAND,
    Call,
    LaunchRequest,
    Post,
    update_from,
)
from gangline.framework.core import actions, events
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import Resources
from gangline.protocol import codec, sandbox_paths
from gangline.protocol.executor_messages import (
    FINAL_PHASES,
    Failure,
    Fetch,
    Go,
    SetTimeLimit,
    Stacks,
    TakeStacks,
    ToExecutor,
    decode_for_scheduler,
)

HOST_ID = "standalone"
_PORTS = (31000, 32000)  # the default range of a Mesos agent


class StandaloneBackend:
    """Executors stop when the server stops, since no agent keeps them until it returns."""

    def __init__(self, inventory: Inventory, sandbox: Path, executor_resources: Resources) -> None:
        gpus = len(inventory.devices)
        # CPU limits are not enforced here, so offer enough cpus for one rank on every device even
        # if the machine has fewer.
        executors = max(gpus, os.cpu_count() or 1)
        self._free = Resources(
            gpus=gpus,
            millicpus=executors * (1000 + executor_resources.millicpus),
            memory_mib=psutil.virtual_memory().total >> 20,
            ports=(_PORTS,),
        )
        self._host = HostInfo(HOST_ID, socket.gethostname(), "127.0.0.1", 0, self._free)
        self._inventory = inventory
        self._sandbox, self._executor_resources = sandbox, executor_resources
        self._lock = threading.Lock()
        self._stopped = False
        self._offers: dict[str, Resources] = {}
        self._offer_ids = itertools.count(1)
        self._executors: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}

    def start(self, post: Post, fetch: Callable[[Fetch], None]) -> None:
        self._post, self._fetch = post, fetch
        self._sandbox.mkdir(mode=0o700, exist_ok=True)
        post(events.InventoryKnown(self._host.id, self._inventory))
        post(events.HostsSurveyed((self._host,)))
        post(events.Connected())

    def stop(self) -> None:
        self._post(events.Disconnected())
        with self._lock:
            self._stopped = True
            executors = list(self._executors.values())
        for process, _ in executors:
            process.terminate()
        for _, listener in executors:
            listener.join()

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        with self._lock:
            self._take_back(offer_ids)
            for request in requests:
                if not self._stopped:
                    self._start_executor(request)
        self._offer()

    def call(self, call: Call) -> None:
        match call:
            case actions.StartRanks(task):
                self.tell(task, Go(task_id=task.id))
            case actions.TellTimeLimit(task, limit_s):
                self.tell(task, SetTimeLimit(task_id=task.id, time_limit_s=limit_s))
            case actions.AskForStacks(task, request_id):
                self.tell(task, TakeStacks(task_id=task.id, request_id=request_id))
            case actions.KillTask(task_id, _, grace_s):
                grace = "" if grace_s is None else f" {grace_s}"
                self._write(task_id, f"kill {task_id}{grace}".encode())
            case actions.RetireExecutor(executor_id):
                self._kill_executor(executor_id)
            case actions.DeclineOffers(offer_ids):
                with self._lock:
                    self._take_back(offer_ids)
            case actions.Revive():
                self._offer()
            case actions.Reconcile(()):
                self._post(events.Reconciled())
            case actions.Reconcile(tasks):
                for task in tasks:
                    if task.id not in self._executors:
                        self._report_loss(task, "the server stopped")

    def tell(self, task: TaskHandle, message: ToExecutor) -> None:
        self._write(task.id, b"tell " + codec.encode(message))

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        sizes = {}
        for path in list((self._sandbox / folder).iterdir()):
            # The file may have been deleted since it was listed.
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes

    def discard_files(self, task: TaskHandle, folder: str) -> None:
        for each in (folder, sandbox_paths.upload_folder(task.id)):
            shutil.rmtree(self._sandbox / each, ignore_errors=True)

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        try:
            with (self._sandbox / path).open("rb") as file:
                return os.pread(file.fileno(), length, offset)
        except FileNotFoundError:
            return b""

    def _take_back(self, offer_ids: Sequence[str]) -> None:
        for offer_id in offer_ids:
            self._free += self._offers.pop(offer_id)

    def _offer(self) -> None:
        with self._lock:
            if self._free.millicpus or self._free.gpus:
                offer = Offer(str(next(self._offer_ids)), self._host, self._free)
                self._offers[offer.id], self._free = offer.resources, Resources()
                self._post(events.OffersReceived((offer,)))

    def _start_executor(self, request: LaunchRequest) -> None:
        try:
            with (self._sandbox / "executors.log").open("ab") as log:
                process = subprocess.Popen(
                    [*EXECUTOR_COMMAND, "--standalone"],
                    cwd=self._sandbox,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            self._report_loss(request.task, f"cannot start an executor: {error}")
            return
        self._free -= request.task.resources + self._executor_resources
        listener = threading.Thread(target=self._listen, args=(request.task, process), daemon=True)
        self._executors[request.task.id] = (process, listener)
        listener.start()
        self._write(request.task.id, b"launch " + codec.encode(request.message))

    def _kill_executor(self, executor_id: str) -> None:
        """No executor is reused here, so this one has failed to stop its task."""
        process, _ = self._executors.get(executor_id, (None, None))
        if process:
            process.kill()

    def _write(self, task_id: str, line: bytes) -> None:
        process, _ = self._executors.get(task_id, (None, None))
        # The executor has exited; `_listen` reports that.
        with contextlib.suppress(OSError, ValueError):
            if process and process.stdin:
                process.stdin.write(line + b"\n")
                process.stdin.flush()

    def _listen(self, task: TaskHandle, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        final = None
        # Closing the stdin of an executor that has exited can raise BrokenPipeError.
        with contextlib.suppress(BrokenPipeError), process:
            for line in process.stdout:
                message = decode_for_scheduler(line)
                if isinstance(message, Fetch):
                    self._fetch(message)
                elif isinstance(message, Stacks):
                    self._post(events.StacksTaken(message))
                elif message.phase in FINAL_PHASES:
                    final = message
                else:
                    self._post(update_from(message, task.host_id))
            if final is None:
                # Do this before waiting for the process, after which its pid could be reused.
                _kill_session(process.pid)
        with self._lock:
            self._free += task.resources + self._executor_resources
        if final:
            self._post(update_from(final, task.host_id))
        else:
            self._report_loss(task, f"the executor died (exit status {process.returncode})")
        del self._executors[task.id]

    def _report_loss(self, task: TaskHandle, why: str) -> None:
        failure = Failure(fault="cluster", message=why)
        self._post(events.TaskUpdated(task.id, task.host_id, "failed", failure))


def _kill_session(session: int) -> None:
    for process in psutil.process_iter():
        # Skip processes that have already exited, or that we may not signal.
        with contextlib.suppress(OSError, psutil.Error):
            if process.pid != session and os.getsid(process.pid) == session:
                for member in [*process.children(recursive=True), process]:
                    member.kill()
