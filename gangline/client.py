"""The operations of the HTTP API."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gangline import variables
from gangline.connection import Connection, ConnectionLostError
from gangline.errors import InvalidRequestError
from gangline.views import FINAL_STATES, ClusterView, Cordon, JobList, JobView, LogChunk, Usage, Why

_OUTAGE_S = 300  # How long a wait rides out a server that is restarting.
_RESUBMIT_S = 30


class Api:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.connection = Connection(url, token)
        self.on_outage: Callable[[ConnectionLostError], None] = lambda error: None

    def submit(self, fields: Mapping[str, Any]) -> JobView:
        """Submit a job that starts in this process's directory and environment."""
        job = {"directory": fields.get("directory") or _working_directory(), **fields}
        if not fields.get("clean_env"):
            job["inherited_env"] = {k: v for k, v in os.environ.items() if k != variables.TOKEN}
        key, outage = os.urandom(16).hex(), _Outage(self.on_outage, _RESUBMIT_S)
        while True:
            try:
                return self.connection.request("POST", "/v1/jobs", JobView, job, key=key)
            except ConnectionLostError as error:
                if error.sent and not outage.begun:  # The key makes asking again safe.
                    outage.end()
                outage.endure(error)

    def jobs(
        self, limit: int | None = None, user: str | None = None, state: str | None = None
    ) -> JobList:
        return self.connection.request(
            "GET", "/v1/jobs", JobList, limit=limit, user=user, state=state
        )

    def update(self, job_id: int, priority: int | None, time_limit: str | None) -> JobView:
        body = {"priority": priority, "time_limit": time_limit}
        return self.connection.request("PATCH", f"/v1/jobs/{job_id}", JobView, body)

    def cancel_matching(self, user: str | None, state: str | None) -> list[int]:
        return self.connection.request("POST", "/v1/cancel", list[int], user=user, state=state)

    def usage(self) -> list[Usage]:
        return self.connection.request("GET", "/v1/usage", list[Usage])

    def status(self, job_id: int) -> JobView:
        return self.connection.request("GET", f"/v1/jobs/{job_id}", JobView)

    def why(self, job_id: int) -> Why:
        return self.connection.request("GET", f"/v1/jobs/{job_id}/why", Why)

    def cancel(self, job_id: int) -> JobView:
        return self.connection.request("POST", f"/v1/jobs/{job_id}/cancel", JobView)

    def cluster(self) -> ClusterView:
        return self.connection.request("GET", "/v1/cluster", ClusterView)

    def cordon(self, target: str, device: str | None, reason: str | None) -> Cordon:
        body = {"target": target, "device": device, "reason": reason}
        return self.connection.request("POST", "/v1/cordon", Cordon, body)

    def uncordon(self, target: str, device: str | None) -> list[Cordon]:
        body = {"target": target, "device": device}
        return self.connection.request("POST", "/v1/uncordon", list[Cordon], body)

    def watch(self, job_id: int) -> Iterator[JobView]:
        """The job's status, again and again until it has finished."""
        outage, pause_s = _Outage(self.on_outage), 0.02
        while True:
            try:
                job = self.status(job_id)
            except ConnectionLostError as error:
                outage.endure(error)
                continue
            outage.end()
            yield job
            if job.state in FINAL_STATES:
                return
            time.sleep(pause_s := min(pause_s * 1.1, 1))

    def wait(self, job_id: int) -> JobView:
        return next(job for job in self.watch(job_id) if job.state in FINAL_STATES)

    def logs(self, job_id: int, follow: bool = False) -> Iterator[LogChunk | None]:
        """Each byte once, also across a restart of the server. None marks a lull."""
        outage = _Outage(self.on_outage)
        seen: dict[tuple[int, int], int] = {}
        path = f"/v1/jobs/{job_id}/logs"
        while True:
            try:
                for chunk in self.connection.stream(path, LogChunk, follow=follow):
                    outage.end()
                    if chunk and chunk.end:
                        return
                    if chunk and chunk.data:
                        start = max(chunk.offset, seen.get((chunk.attempt, chunk.rank), 0))
                        chunk = replace(
                            chunk, offset=start, data=chunk.data[start - chunk.offset :]
                        )
                        seen[chunk.attempt, chunk.rank] = start + len(chunk.data)
                    yield chunk
                raise ConnectionLostError(f"the server at {self.connection.url} is stopping")
            except ConnectionLostError as error:
                outage.endure(error)


class _Outage:
    """Rides out the loss of a server that has answered before."""

    def __init__(
        self, notify: Callable[[ConnectionLostError], None], limit_s: float = _OUTAGE_S
    ) -> None:
        self._notify, self._limit_s = notify, limit_s
        self._answered_at: float | None = None
        self.begun = False

    def end(self) -> None:
        self._answered_at, self.begun = time.monotonic(), False

    def endure(self, error: ConnectionLostError) -> None:
        if self._answered_at is None or time.monotonic() - self._answered_at > self._limit_s:
            raise error
        if not self.begun:
            self.begun = True
            self._notify(error)
        time.sleep(0.5)


def _working_directory() -> str:
    """As the shell spells it: hosts often share a link, such as /home, but not its target."""
    try:
        real = os.getcwd()
    except FileNotFoundError:
        raise InvalidRequestError("the working directory no longer exists") from None
    spelt = os.environ.get("PWD", "")
    return spelt if os.path.isabs(spelt) and os.path.realpath(spelt) == real else real
