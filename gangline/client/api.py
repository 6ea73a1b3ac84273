"""The operations of the HTTP API."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gangline.client.connection import Connection, ConnectionLostError, Outage
from gangline.client.images import login_field
from gangline.client.submit import Progress, submit
from gangline.errors import GanglineError, WaitTimeoutError
from gangline.protocol import codec
from gangline.protocol.api_types import (
    FINAL_STATES,
    Cleaned,
    ClusterView,
    Cordon,
    Drain,
    GpuHours,
    JobList,
    JobStacks,
    JobView,
    LimitsView,
    LogChunk,
    ReservationView,
    TokenView,
    TraceRow,
    Usage,
    Why,
)
from gangline.protocol.executor_messages import ExecChunk
from gangline.spec import secret_env

# How long `watch` and `logs` keep retrying while the server is unreachable, as during a restart.
_MAX_OUTAGE_S = 300


class Api:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.connection = Connection(url, token)
        self.on_outage: Callable[[ConnectionLostError], None] = lambda error: None
        self._outage = Outage(lambda error: self.on_outage(error), _MAX_OUTAGE_S)

    def submit(self, fields: Mapping[str, Any], progress: Progress = iter) -> JobView:
        return codec.decode(submit(self.connection, fields, self.on_outage, progress), JobView)

    def jobs(
        self,
        limit: int | None = None,
        user: str | None = None,
        state: str | None = None,
        sweep: int | None = None,
        name: str | None = None,
        since: float | None = None,
    ) -> JobList:
        filters = {"user": user, "state": state, "sweep": sweep, "name": name, "since": since}
        return self.connection.request("GET", "/v1/jobs", JobList, limit=limit, **filters)

    def update(self, job_id: int, priority: int | None, time_limit: str | None) -> JobView:
        body = {"priority": priority, "time_limit": time_limit}
        return self.connection.request("PATCH", f"/v1/jobs/{job_id}", JobView, body)

    def cancel_matching(
        self, user: str | None, state: str | None, force: bool = False
    ) -> list[int]:
        path = "/v1/force-cancel" if force else "/v1/cancel"
        return self.connection.request("POST", path, list[int], user=user, state=state)

    def usage(self) -> list[Usage]:
        return self.connection.request("GET", "/v1/usage", list[Usage])

    def gpu_hours(self, since: float | None, until: float | None, by: str) -> list[GpuHours]:
        period = {"since": since, "until": until}
        return self.connection.request("GET", "/v1/gpu-hours", list[GpuHours], by=by, **period)

    def trace(self, since: float | None, until: float | None) -> list[TraceRow]:
        return self.connection.request("GET", "/v1/trace", list[TraceRow], since=since, until=until)

    def limits(self) -> LimitsView:
        return self.connection.request("GET", "/v1/limits", LimitsView)

    def reserve(self, terms: Mapping[str, object]) -> ReservationView:
        return self.connection.request("POST", "/v1/reservations", ReservationView, terms)

    def reservations(self) -> list[ReservationView]:
        return self.connection.request("GET", "/v1/reservations", list[ReservationView])

    def cancel_reservation(self, key: int) -> ReservationView:
        return self.connection.request("DELETE", f"/v1/reservations/{key}", ReservationView)

    def status(self, job_id: int, with_fields: bool = False) -> JobView:
        path = f"/v1/jobs/{job_id}"
        return self.connection.request("GET", path, JobView, fields=with_fields or None)

    def why(self, job_id: int) -> Why:
        return self.connection.request("GET", f"/v1/jobs/{job_id}/why", Why)

    def cancel(self, job_id: int, force: bool = False) -> JobView:
        verb = "force-cancel" if force else "cancel"
        return self.connection.request("POST", f"/v1/jobs/{job_id}/{verb}", JobView)

    def requeue(self, job_id: int) -> JobView:
        return self.connection.request("POST", f"/v1/jobs/{job_id}/requeue", JobView)

    def stacks(self, job_id: int) -> JobStacks:
        return self.connection.request("POST", f"/v1/jobs/{job_id}/stacks", JobStacks)

    def retry(self, job_id: int) -> JobView:
        job = self.status(job_id, with_fields=True)
        names, image = ((job.fields or {}).get(key) for key in ("secret", "image"))
        body: dict[str, object] = {}
        # The job's user chose what to ask for, so an admin must not answer with their own secrets.
        if (names or image) and job.user == self._own_user():
            body |= {"secret_values": secret_env.own_values(names)} if names else {}
            body |= login_field(image) if image else {}
        return self.connection.request("POST", f"/v1/jobs/{job_id}/retry", JobView, body or None)

    def _own_user(self) -> str:
        return self.connection.request("GET", "/v1/whoami", TokenView).user

    def clean(self, job_ids: Sequence[int], older_than: str | None, user: str | None) -> Cleaned:
        body = {"jobs": job_ids, "older_than": older_than, "user": user}
        return self.connection.request("POST", "/v1/clean", Cleaned, body)

    def cluster(self) -> ClusterView:
        return self.connection.request("GET", "/v1/cluster", ClusterView)

    def cordon(self, target: str, device: str | None, reason: str | None) -> Cordon:
        body = {"target": target, "device": device, "reason": reason}
        return self.connection.request("POST", "/v1/cordon", Cordon, body)

    def uncordon(self, target: str, device: str | None) -> list[Cordon]:
        body = {"target": target, "device": device}
        return self.connection.request("POST", "/v1/uncordon", list[Cordon], body)

    def drain(self, host: str, by: str | None = None, reason: str | None = None) -> Drain:
        body = {"host": host, "by": by, "reason": reason}
        drain = self.connection.request("POST", "/v1/drain", Drain, body)
        self._outage.reset()
        return drain

    def wait_until_drained(self, host: str) -> None:
        """Wait until no job is on the host, even if the server restarts meanwhile."""
        while True:
            try:
                drain = self.connection.request("GET", "/v1/drain", Drain, host=host)
            except ConnectionLostError as error:
                self._outage.pause_or_raise(error)
                continue
            self._outage.reset()
            if not drain.cordon:
                raise GanglineError(f"{host} was uncordoned, so jobs may start there again")
            if not drain.jobs:
                return
            time.sleep(0.5)

    def execute(self, job_id: int, rank: int, command: Sequence[str]) -> Iterator[ExecChunk]:
        """Run a command alongside a rank and yield its output. The last chunk has the exit code."""
        body = {"rank": rank, "command": command}
        for chunk in self.connection.stream("POST", f"/v1/jobs/{job_id}/exec", ExecChunk, body):
            if chunk:
                yield chunk
                if chunk.exit_code is not None:
                    return
        raise ConnectionLostError(f"the server at {self.connection.url} is stopping")

    def watch(self, job_id: int, timeout_s: float = math.inf) -> Iterator[JobView]:
        """Poll the job and yield each status, until the job has finished."""
        outage, pause_s, deadline = self._outage, 0.02, time.monotonic() + timeout_s
        while True:
            try:
                job = self.status(job_id)
            except ConnectionLostError as error:
                outage.pause_or_raise(error)
                if time.monotonic() >= deadline:
                    raise WaitTimeoutError(
                        f"timed out while asking for the status of job {job_id}: {error}"
                    ) from error
                continue
            outage.reset()
            yield job
            if job.state in FINAL_STATES:
                return
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"job {job_id} is still {job.state}: {job.reason}")
            time.sleep(pause_s := min(pause_s * 1.1, 1))

    def wait(self, job_id: int, timeout_s: float = math.inf) -> JobView:
        return next(job for job in self.watch(job_id, timeout_s) if job.state in FINAL_STATES)

    def logs(
        self,
        job_id: int,
        follow: bool = False,
        rank: int | None = None,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> Iterator[LogChunk | None]:
        """Yield the job's output, with no byte repeated even if the server restarts meanwhile.

        None means that there is no new output at the moment.
        """
        outage = self._outage
        seen: dict[tuple[int, int], int] = {}
        path = f"/v1/jobs/{job_id}/logs"
        while True:
            try:
                for chunk in self.connection.stream(
                    "GET", path, LogChunk, follow=follow, rank=rank, attempt=attempt, tail=tail
                ):
                    outage.reset()
                    if chunk and chunk.end:
                        return
                    if chunk is None or chunk.data:
                        # After a reconnect, resume from the offsets in `seen`, not from the tail.
                        tail = None
                    if chunk and (chunk.data or chunk.skipped):
                        start = max(chunk.offset, seen.get((chunk.attempt, chunk.rank), 0))
                        chunk = replace(
                            chunk, offset=start, data=chunk.data[start - chunk.offset :]
                        )
                        seen[chunk.attempt, chunk.rank] = start + len(chunk.data)
                    yield chunk
                raise ConnectionLostError(f"the server at {self.connection.url} is stopping")
            except ConnectionLostError as error:
                outage.pause_or_raise(error)
