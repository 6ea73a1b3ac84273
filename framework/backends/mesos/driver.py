"""pymesos's scheduler driver, with fixes so that nothing it does can end a running job."""

import contextlib
import socket
from functools import partial
from typing import Any

from gangline.framework.backends.mesos.leader import LeaderWatch
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.mesos_compat import Reconnecting, pymesos

_MISSED_HEARTBEATS = 2.5


class CallError(Exception):
    """A call may not have reached the master. The message never quotes the request."""


class SchedulerDriver(Reconnecting, pymesos.MesosSchedulerDriver):  # type: ignore[misc]
    """`callbacks` is a pymesos Scheduler that also has `connectionFailed(driver, reason)`."""

    def __init__(self, callbacks: object, info: dict[str, Any], settings: MesosSettings) -> None:
        super().__init__(
            callbacks,
            info,
            settings.master,
            use_addict=True,
            implicit_acknowledgements=False,  # We acknowledge an update only after saving it.
            failover=True,
            timeout=10,  # for each call; pymesos would wait a day
        )
        self._basic_credential = settings.credential and settings.credential.header
        self._conn: Any = None

    @property
    def framework(self) -> dict[str, Any]:
        """The FrameworkInfo, unchanged.

        pymesos would drop GPU_RESOURCES from it unless it could read the master's version.
        """
        return dict(self._framework)

    def _get_version(self, master: str | None) -> None:
        return None

    def start(self) -> None:
        if self.master_uri.startswith("zk://"):
            pymesos.process.Process.start(self)
            failed = partial(self.sched.connectionFailed, self)
            self.detector = LeaderWatch(self.master_uri, self._leader_found, failed)
        else:
            super().start()

    def stop(self, failover: bool = True) -> None:
        """Never tears the framework down, which would kill every job."""
        super().stop(failover=True)

    def forget_framework(self) -> None:
        self._framework.pop("id", None)

    def change_master(self, master: str | None) -> None:
        if master == self._new_master:
            return
        self._new_master = master
        with contextlib.suppress(AttributeError, OSError):
            # Interrupt any call to the old leader, which would hold the driver's lock until it
            # timed out. An error here only means that no connection is open.
            self._conn.sock.shutdown(socket.SHUT_RDWR)
        self._notify()

    def on_subscribed(self, info: dict[str, Any]) -> None:
        self.silence_limit_s = _MISSED_HEARTBEATS * info.get("heartbeat_interval_seconds", 15)
        super().on_subscribed(info)

    def on_failure(self, failure: dict[str, Any]) -> None:
        # `status` is optional in Mesos's message, but pymesos requires it.
        super().on_failure({"status": None, **failure})

    def connection_failed(self, reason: str) -> None:
        if self._master != self._new_master:
            return  # The connection was closed to follow a redirect.
        self.sched.connectionFailed(self, reason)
        if not self.master_uri.startswith("zk://"):
            # Go back to the configured master: the leader that it redirected us to may be gone.
            self._new_master = self.master_uri

    def send(self, kind: str, **arguments: object) -> None:
        """Make a call that pymesos lacks, or makes with fields missing."""
        framework_id = {"value": self.framework_id}
        self._send({"type": kind, "framework_id": framework_id, kind.lower(): arguments})

    def _send(self, body: dict[str, Any]) -> Any:
        try:
            return super()._send(body, headers={})
        except Exception as error:
            # Keep only the first line, because the rest quotes the request.
            reason = str(error).partition("\n")[0]
            raise CallError(f"{body['type']} failed: {reason}") from None

    def _leader_found(self, info: bytes | None) -> None:
        if info:
            self.onNewMasterDetectedMessage(info)
        else:
            self.onNoMasterDetectedMessage()
