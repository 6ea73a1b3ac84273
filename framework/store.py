"""Jobs in SQLite. A method that returns has committed, through to the disk."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gangline import codec
from gangline.discovery import Inventory
from gangline.errors import UnavailableError
from gangline.framework.core.jobs import Job
from gangline.framework.schema import open_database
from gangline.spec import JobSpec
from gangline.views import Cordon

_UNFINISHED = "state IN ('pending', 'starting', 'running')"


@dataclass(frozen=True)
class Submission:
    job: Job
    """The store gives it its id."""
    spec: JobSpec
    key: str | None = None


class Store:
    """Any thread may use it. Every method raises UnavailableError if the disk lets it down."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        with self._explained():
            self._db = open_database(path)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get(self, key: str) -> str | None:
        with self.transaction() as db:
            row = db.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: str, value: str) -> None:
        if self.get(key) != value:
            with self.transaction() as db:
                db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, value))

    def add_jobs(self, submissions: Sequence[Submission]) -> list[tuple[Job, bool]]:
        """In one commit. Each job comes with False if its key was used before."""
        with self.transaction() as db:
            return [_add(db, submission) for submission in submissions]

    def save_jobs(self, jobs: Iterable[Job]) -> None:
        with self.transaction() as db:
            _write(db, jobs)

    def job(self, job_id: int) -> Job | None:
        return next(iter(self._jobs("id = ?", job_id)), None) if 0 < job_id < 2**63 else None

    def unfinished_jobs(self) -> list[Job]:
        return self._jobs(f"{_UNFINISHED} ORDER BY id")

    def finished_jobs(
        self, limit: int, user: str | None = None, state: str | None = None
    ) -> list[Job]:
        """The newest first."""
        filters = {column: v for column, v in (("user", user), ("state", state)) if v is not None}
        where = "".join(f" AND {column} = ?" for column in filters)
        return self._jobs(
            f"NOT {_UNFINISHED}{where} ORDER BY id DESC LIMIT ?", *filters.values(), limit
        )

    def jobs_ended_since(self, at: float) -> list[Job]:
        return self._jobs("ended_at >= ?", at)

    def spec(self, job_id: int) -> JobSpec:
        with self.transaction() as db:
            (fields,) = db.execute("SELECT spec FROM specs WHERE job = ?", (job_id,)).fetchone()
            # Not validated again: a stricter release must still open what an older one took.
            return JobSpec.model_construct(**json.loads(fields))

    def save_inventory(self, agent: str, inventory: Inventory, isolated: bool) -> None:
        with self.transaction() as db:
            row = (agent, isolated, codec.encode(inventory).decode())
            db.execute("INSERT OR REPLACE INTO inventories VALUES (?, ?, ?)", row)

    def inventories(self) -> list[tuple[str, Inventory, bool]]:
        with self.transaction() as db:
            rows = db.execute("SELECT agent, inventory, isolated FROM inventories")
            return [
                (agent, codec.decode(text, Inventory), bool(flag)) for agent, text, flag in rows
            ]

    def save_cordon(self, cordon: Cordon, lifted: bool = False) -> None:
        key = (cordon.host, cordon.device or "")
        with self.transaction() as db:
            db.execute("DELETE FROM cordons WHERE host = ? AND device = ?", key)
            if not lifted:
                db.execute("INSERT INTO cordons VALUES (?, ?, ?)", (*key, cordon.reason))

    def cordons(self) -> list[Cordon]:
        with self.transaction() as db:
            rows = db.execute("SELECT host, device, reason FROM cordons")
            return [
                Cordon(host=host, device=device or None, reason=why) for host, device, why in rows
            ]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._db:
            yield self._db

    def _jobs(self, where: str, *values: object) -> list[Job]:
        with self.transaction() as db:
            rows = db.execute(f"SELECT record FROM jobs WHERE {where}", values).fetchall()
        with self._explained():
            return [codec.decode(record, Job) for (record,) in rows]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise UnavailableError(f"cannot use the store {self._path}: {error}") from error


def _add(db: sqlite3.Connection, submission: Submission) -> tuple[Job, bool]:
    for (record,) in db.execute("SELECT record FROM jobs WHERE submit_key = ?", (submission.key,)):
        return codec.decode(record, Job), False
    insert = "INSERT INTO jobs (user, state, record, submit_key) VALUES ('', '', '', ?)"
    job = replace(submission.job, id=db.execute(insert, (submission.key,)).lastrowid or 0)
    fields = json.dumps(submission.spec.model_dump(exclude_defaults=True))
    db.execute("INSERT INTO specs VALUES (?, ?)", (job.id, fields))
    _write(db, [job])
    return job, True


def _write(db: sqlite3.Connection, jobs: Iterable[Job]) -> None:
    db.executemany(
        "UPDATE jobs SET user = ?, state = ?, ended_at = ?, record = ? WHERE id = ?",
        ((j.user, j.state, j.ended_at, codec.encode(j).decode(), j.id) for j in jobs),
    )
