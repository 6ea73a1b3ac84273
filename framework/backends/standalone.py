"""A backend for one machine without Mesos. It makes its own offers and runs the usual executor."""

import contextlib
import itertools
import os
import shutil
import socket
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import psutil

from gangline.discovery import Inventory
from gangline.framework.backends.base import (
    Call,
    LaunchRequest,
    Post,
    message_for,
    pass_on,
    update_from,
)
from gangline.framework.backends.local_executor import LocalExecutor
from gangline.framework.core import actions, events
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import Resources
from gangline.protocol import sandbox_paths
from gangline.protocol.executor_messages import (
    FINAL_PHASES,
    Failure,
    Fetch,
    Report,
    ToExecutor,
    ToScheduler,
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
        self._executors: dict[str, LocalExecutor] = {}
        self._results: dict[str, events.TaskUpdated] = {}
        """By task id. A result is posted once its executor has exited and freed the devices."""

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
        for executor in executors:
            executor.terminate()
        for executor in executors:
            executor.wait()

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        with self._lock:
            self._take_back(offer_ids)
            for request in requests:
                if not self._stopped:
                    self._start_executor(request)
        self._offer()

    def call(self, call: Call) -> None:
        match call:
            case actions.StartRanks() | actions.TellTimeLimit() | actions.AskForStacks():
                self.tell(call.task, message_for(call))
            case actions.KillTask(task_id, _, grace_s) if executor := self._executors.get(task_id):
                executor.stop_task(grace_s)
            case actions.RetireExecutor(key) if executor := self._executors.get(key):
                executor.kill()  # No executor is reused here, so it has failed to stop its task.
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
        if executor := self._executors.get(task.id):
            executor.tell(message)

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        sizes = {}
        for path in list((self._sandbox / folder).iterdir()):
            # The file may have been deleted since it was listed.
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes

    def discard_files(self, task: TaskHandle, folder: str) -> None:
        for each in (folder, sandbox_paths.upload_folder(task.id)):
            # Most tasks have no upload, and a folder that stays only takes room.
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
        task = request.task
        self._free -= task.resources + self._executor_resources
        executor = self._executors[task.id] = LocalExecutor(request.message, self._sandbox)
        executor.start(partial(self._on_message, task), partial(self._on_exit, task))

    def _on_message(self, task: TaskHandle, message: ToScheduler) -> None:
        if not isinstance(message, Report):
            pass_on(message, self._post, self._fetch)
        elif message.phase in FINAL_PHASES:
            self._results[task.id] = update_from(message, task.host_id)
        else:
            self._post(update_from(message, task.host_id))

    def _on_exit(self, task: TaskHandle, how: str) -> None:
        with self._lock:
            self._free += task.resources + self._executor_resources
        if result := self._results.pop(task.id, None):
            self._post(result)
        else:
            self._report_loss(task, how)
        with self._lock:
            del self._executors[task.id]

    def _report_loss(self, task: TaskHandle, why: str) -> None:
        failure = Failure(fault="cluster", message=why)
        self._post(events.TaskUpdated(task.id, task.host_id, "failed", failure))
