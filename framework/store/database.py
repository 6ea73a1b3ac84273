"""Jobs in SQLite. When a method returns, its changes are committed and synced to disk."""

import contextlib
import itertools
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gangline.discovery import Inventory
from gangline.errors import UnavailableError
from gangline.framework.core.state.jobs import Job
from gangline.framework.store import new_jobs
from gangline.framework.store.job_filter import JobFilter
from gangline.framework.store.migrations import open_database
from gangline.protocol import codec
from gangline.protocol.api_types import Cordon, State, TokenView
from gangline.spec.model import JobSpec

_UNFINISHED = "state IN ('pending', 'starting', 'running')"
_INSERT = """
    INSERT INTO jobs (user, state, record, name, submitted_at, submit_key)
    VALUES ('', '', '', ?, ?, ?)
"""


@dataclass(frozen=True)
class Submission:
    job: Job
    """The store gives it its id."""
    spec: JobSpec
    key: str | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """A job as it was at one moment, which another thread can save while the job changes."""

    id: int
    user: str
    state: State
    ended_at: float | None
    json: str

    @classmethod
    def of(cls, job: Job) -> "Record":
        return cls(job.id, job.user, job.state, job.ended_at, codec.encode(job).decode())


class Store:
    """Thread-safe. Every method raises UnavailableError if the database cannot be used."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        with self._as_unavailable():
            self._db = open_database(path)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get(self, key: str) -> str | None:
        with self._transaction() as db:
            row = db.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: str, value: str) -> None:
        if self.get(key) != value:
            with self._transaction() as db:
                db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, value))

    def add_jobs(self, submissions: Sequence[Submission]) -> list[tuple[Job, list[Job]]]:
        """Add jobs in one commit. For each submission, return its job and the records created.

        Those records are the job and its sweep members, or none if the submission's key was used
        before.
        """
        with self._transaction() as db:
            return [_add(db, submission) for submission in submissions]

    def save_jobs(self, records: Iterable[Record]) -> None:
        with self._transaction() as db:
            _write(db, records)

    def job(self, job_id: int) -> Job | None:
        return next(iter(self._jobs("id = ?", job_id)), None) if 0 < job_id < 2**63 else None

    def unfinished_jobs(self) -> list[Job]:
        return self._jobs(f"{_UNFINISHED} ORDER BY id")

    def finished_jobs(self, limit: int, wanted: JobFilter | None = None) -> list[Job]:
        """The newest first."""
        wanted = wanted or JobFilter()
        tests: dict[str, Sequence[object]] = {f"NOT {_UNFINISHED}": ()}
        if wanted.user is not None:
            tests["user = ?"] = (wanted.user,)
        if wanted.state is not None:
            tests["state = ?"] = (wanted.state,)
        if wanted.ids:
            tests["id >= ? AND id < ?"] = (wanted.ids.start, wanted.ids.stop)
        if wanted.name_contains or wanted.submitted_since:
            search = "id IN (SELECT id FROM jobs WHERE submitted_at >= ? AND instr(name, ?))"
            tests[search] = (wanted.submitted_since or 0, wanted.name_contains or "")
        values = itertools.chain(*tests.values())
        return self._jobs(f"{' AND '.join(tests)} ORDER BY id DESC LIMIT ?", *values, limit)

    def jobs_ended_since(self, at: float) -> list[Job]:
        return self._jobs("ended_at >= ?", at)

    def spec(self, job_id: int) -> JobSpec:
        query = "SELECT job, spec FROM specs WHERE job <= ? ORDER BY job DESC LIMIT 1"
        with self._transaction() as db:
            # A sweep member has no row, so this finds its sweep's, the nearest lower id.
            owner, fields = db.execute(query, (job_id,)).fetchone()
            # Skip validation: a stricter release must still read specs that an older one accepted.
            spec = JobSpec.model_construct(**json.loads(fields))
        return spec if owner == job_id else new_jobs.members_spec(spec, job_id - owner - 1)

    def uploads_since(self, at: float) -> list[tuple[str, str]]:
        """(user, upload id) for each job with an upload that had not ended before `at`."""
        query = """
            SELECT DISTINCT user, json_extract(spec, '$.upload_id') AS upload
            FROM jobs JOIN specs ON job = id
            WHERE (ended_at IS NULL OR ended_at >= ?) AND upload IS NOT NULL
        """
        with self._transaction() as db:
            return db.execute(query, (at,)).fetchall()

    def save_inventory(self, agent: str, inventory: Inventory, isolated: bool) -> None:
        with self._transaction() as db:
            row = (agent, isolated, codec.encode(inventory).decode())
            db.execute("INSERT OR REPLACE INTO inventories VALUES (?, ?, ?)", row)

    def inventories(self) -> list[tuple[str, Inventory, bool]]:
        with self._transaction() as db:
            rows = db.execute("SELECT agent, inventory, isolated FROM inventories")
            return [
                (agent, codec.decode(text, Inventory), bool(flag)) for agent, text, flag in rows
            ]

    def save_cordon(self, cordon: Cordon, lifted: bool = False) -> None:
        key = (cordon.host, cordon.device or "")
        with self._transaction() as db:
            db.execute("DELETE FROM cordons WHERE host = ? AND device = ?", key)
            if not lifted:
                values = (*key, cordon.reason, cordon.cause, cordon.until, cordon.drain_at)
                db.execute("INSERT INTO cordons VALUES (?, ?, ?, ?, ?, ?)", values)

    def cordons(self) -> list[Cordon]:
        with self._transaction() as db:
            rows = db.execute("SELECT host, device, reason, cause, until, drain_at FROM cordons")
            return [
                Cordon(
                    host=host,
                    device=device or None,
                    reason=why,
                    cause=cause,
                    until=until,
                    drain_at=drain_at,
                )
                for host, device, why, cause, until, drain_at in rows
            ]

    def tokens_by_hash(self) -> dict[str, TokenView]:
        with self._transaction() as db:
            rows = db.execute("SELECT hash, id, user, admin, created_at FROM tokens")
            return {
                digest: TokenView(id=key, user=user, admin=bool(admin), created_at=at)
                for digest, key, user, admin, at in rows
            }

    def add_token(self, digest: str, user: str, admin: bool, now: float) -> TokenView:
        insert = "INSERT INTO tokens (hash, user, admin, created_at) VALUES (?, ?, ?, ?)"
        with self._transaction() as db:
            key = db.execute(insert, (digest, user, admin, now)).lastrowid or 0
        return TokenView(id=key, user=user, admin=admin, created_at=now)

    def delete_token(self, token_id: int) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM tokens WHERE id = ?", (token_id,))

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._as_unavailable(), self._db:
            yield self._db

    def _jobs(self, where: str, *values: object) -> list[Job]:
        with self._transaction() as db:
            rows = db.execute(f"SELECT record FROM jobs WHERE {where}", values).fetchall()
        with self._as_unavailable():
            return [codec.decode(record, Job) for (record,) in rows]

    @contextlib.contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise UnavailableError(f"cannot use the store {self._path}: {error}") from error


def _add(db: sqlite3.Connection, submission: Submission) -> tuple[Job, list[Job]]:
    for (record,) in db.execute("SELECT record FROM jobs WHERE submit_key = ?", (submission.key,)):
        return codec.decode(record, Job), []
    first = db.execute(_INSERT, (submission.job.name, submission.job.submitted_at, submission.key))
    job = replace(submission.job, id=first.lastrowid or 0)
    fields = json.dumps(submission.spec.model_dump(exclude_defaults=True))
    db.execute("INSERT INTO specs VALUES (?, ?)", (job.id, fields))
    members = new_jobs.members(job, submission.spec)
    db.executemany(_INSERT, ((member.name, member.submitted_at, None) for member in members))
    new = [job, *members]
    _write(db, map(Record.of, new))
    return job, new


def _write(db: sqlite3.Connection, records: Iterable[Record]) -> None:
    db.executemany(
        "UPDATE jobs SET user = ?, state = ?, ended_at = ?, record = ? WHERE id = ?",
        ((r.user, r.state, r.ended_at, r.json, r.id) for r in records),
    )
