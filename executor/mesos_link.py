"""The executor's side of Mesos."""

import base64
import logging
import math
import os
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gangline.executor.inbox import Inbox, Kill, Shutdown
from gangline.mesos_compat import Reconnecting, pymesos
from gangline.protocol import codec
from gangline.protocol.executor_messages import (
    Report,
    ToScheduler,
    decode_for_executor,
    decode_task,
)

log = logging.getLogger(__name__)

_STATES = {
    "ready": "TASK_STARTING",
    "running": "TASK_RUNNING",
    "finished": "TASK_FINISHED",
    "failed": "TASK_FAILED",
    "killed": "TASK_KILLED",
}


class MesosLink(Reconnecting, pymesos.MesosExecutorDriver):  # type: ignore[misc]
    """pymesos's executor driver, changed so that a task survives a restart of its agent.

    It keeps each status update until the agent acknowledges it, and waits up to
    MESOS_RECOVERY_TIMEOUT for a lost agent to return. On SHUTDOWN it lets `TaskRunner` stop the
    ranks.
    """

    idle_s = 90.0  # A reachable scheduler shuts an idle executor down much sooner.

    def __init__(self, inbox: Inbox) -> None:
        super().__init__(_Callbacks(inbox))
        self._inbox = inbox
        self._sender = ThreadPoolExecutor(1)
        self._delivery = threading.Condition()
        self._abandoned = False
        # An agent with --authenticate_http_executors gives each executor a token.
        token = os.environ.get("MESOS_EXECUTOR_AUTHENTICATION_TOKEN")
        self._authorization = {"Authorization": f"Bearer {token}"} if token else {}
        self._last_failure: str | None = None
        self._lost_at: float | None = time.monotonic()
        recovers = os.environ.get("MESOS_CHECKPOINT") == "1"
        timeout = os.environ.get("MESOS_RECOVERY_TIMEOUT", "15mins") if recovers else "0secs"
        self._recovery_timeout_s: float = pymesos.utils.parse_duration(timeout)
        self.start()

    def report(self, report: Report) -> None:
        key = uuid.uuid4()
        status = {
            "task_id": {"value": report.task_id},
            "executor_id": self.executor_id,
            "state": _STATES[report.phase],
            "source": "SOURCE_EXECUTOR",
            "timestamp": time.time(),
            "uuid": pymesos.encode_data(key.bytes),
            "data": pymesos.encode_data(codec.encode(report)),
        }
        with self._delivery:
            self.updates[key] = {"status": status}  # pymesos resends these on subscribing.
            self._sender.submit(self._deliver, key)

    def send_unreliable(self, message: ToScheduler) -> None:
        # The message is allowed to be lost, so an exception from sending it is ignored.
        if self.connected:
            self._sender.submit(
                self.sendFrameworkMessage, pymesos.encode_data(codec.encode(message))
            )

    def close(self) -> None:
        with self._delivery:
            self._delivery.wait_for(lambda: not self.updates or self._abandoned)

    def _deliver(self, key: uuid.UUID) -> None:
        if self.connected and (update := self.updates.get(key)):
            try:
                self.sendStatusUpdate(update["status"])
            except Exception as error:
                log.warning("could not send an update: %s", error)
                self.reconnect()

    def _send(self, body: dict[str, Any]) -> Any:
        return super()._send(body, headers=dict(self._authorization))

    def gen_request(self) -> Any:
        with self._delivery:
            request_line, rest = super().gen_request().split(b"\r\n", 1)
        headers = (f"{name}: {value}".encode() for name, value in self._authorization.items())
        return b"\r\n".join([request_line, *headers, rest])

    def on_subscribed(self, info: dict[str, Any]) -> None:
        self._lost_at = self._last_failure = None
        with self._delivery:
            for key in self.updates:  # Some may be newer than our SUBSCRIBE request.
                self._sender.submit(self._deliver, key)

    def on_acknowledged(self, event: dict[str, Any]) -> None:
        with self._delivery:
            super().on_acknowledged(event)
            self._delivery.notify_all()

    def on_kill(self, event: dict[str, Any]) -> None:
        """pymesos would drop the kill policy."""
        grace = event.get("kill_policy", {}).get("grace_period")
        most_grace_s = int(grace["nanoseconds"]) / 1e9 if grace else math.inf
        self._inbox.put(Kill(event["task_id"]["value"], most_grace_s))

    def on_shutdown(self) -> None:
        self._inbox.put(Shutdown("the agent shut the executor down"))

    def on_close(self) -> None:
        with self._lock:
            if self._conn:
                self._conn.close()
            self._conn: Any = None

    def connection_failed(self, reason: str) -> None:
        if reason != self._last_failure:
            self._last_failure = reason
            log.warning("cannot reach the agent: %s", reason)
        if self._lost_at is None:
            self._lost_at = time.monotonic()
        if time.monotonic() - self._lost_at >= self._recovery_timeout_s:
            self._inbox.put(Shutdown("the agent did not come back"))
            self.stop()
            with self._delivery:
                self._abandoned = True
                self._delivery.notify_all()


class _Callbacks(pymesos.Executor):  # type: ignore[misc]
    """These callbacks run on the driver's thread, so they leave all work to the main thread."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def launchTask(self, driver: MesosLink, task: dict[str, Any]) -> None:
        self._inbox.put(decode_task(base64.b64decode(task["data"])))

    def frameworkMessage(self, driver: MesosLink, data: str) -> None:
        if message := decode_for_executor(base64.b64decode(data)):
            self._inbox.put(message)

    def error(self, driver: MesosLink, message: str) -> None:
        log.error("the agent says: %s", message)
