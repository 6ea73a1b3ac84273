"""Jobs in SQLite. When a method returns, its changes are committed and synced to disk."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from gangline.discovery import Inventory
from gangline.errors import NotFoundError
from gangline.framework.core.state.jobs import Job
from gangline.framework.store import attempts, job_rows, listing, search, secrets, specs
from gangline.framework.store.connections import Connections, as_unavailable
from gangline.framework.store.job_filter import JobFilter
from gangline.framework.store.job_rows import Record, Submission
from gangline.framework.store.pruning import Pruner
from gangline.framework.store.room import Room
from gangline.framework.store.upkeep import Sizes, Upkeep
from gangline.protocol import codec
from gangline.protocol.api_types import Cordon, Reservation, TokenView
from gangline.spec.model import JobSpec

__all__ = ["Record", "Sizes", "Store", "Submission"]

_RECORD_BYTES = 2048  # A generous guess at a new job's row, with its copy in the WAL.
_JOBS_PER_READ = 1000
_WITH_IDS = "FROM jobs WHERE id IN (SELECT value FROM json_each(:ids))"


class Store:
    """Thread-safe. Writes take turns, and reads wait for nothing.

    Every method raises UnavailableError if the database cannot be used.
    """

    def __init__(self, path: Path) -> None:
        with as_unavailable(path):
            self.room = Room(path.parent)
            self._db = Connections(path, self.room)
            self._upkeep = Upkeep(path, self._db, self.room)
        self._pruner = Pruner(self._db)

    def close(self) -> None:
        self._db.close()
        self.room.close()

    def maintain(self) -> None:
        """Call this every second, from a thread of its own."""
        self._upkeep.run()

    def index_names(self) -> bool:
        """Index the names of a batch of finished jobs, as `maintain` does. False if none waits."""
        return self._upkeep.index_names()

    def trouble(self) -> str | None:
        """What an admin should know, in words that name no path. Free of I/O."""
        return self._upkeep.trouble()

    def sizes(self) -> Sizes:
        """As `maintain` last measured them. Free of I/O."""
        return self._upkeep.sizes

    def get(self, key: str) -> str | None:
        with self._db.reading() as db:
            row = db.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: str, value: str) -> None:
        if self.get(key) != value:
            self._execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", key, value)

    def add_jobs(self, submissions: Sequence[Submission]) -> list[tuple[Job, list[Job]]]:
        """Add jobs in one commit. For each submission, return its job and the records created.

        Those records are the job and its sweep members, or none if the submission's key was used
        before. New jobs are refused if the disk is nearly full.
        """

        def add(db: sqlite3.Connection, submission: Submission) -> tuple[Job, list[Job]]:
            if earlier := job_rows.submitted_with(db, submission.key):
                return earlier, []
            new = job_rows.add(db, submission)
            return new[0], new

        def add_all(db: sqlite3.Connection) -> list[tuple[Job, list[Job]]]:
            if any(not job_rows.submitted_with(db, each.key) for each in submissions):
                jobs = sum(1 + len(each.job.members) for each in submissions)
                self.room.check_submit(jobs * _RECORD_BYTES - _reusable_bytes(db))
            return [add(db, each) for each in submissions]

        return self._db.write(add_all)

    def save_jobs(
        self, records: Iterable[Record], secrets: Mapping[int, Mapping[str, str]] | None = None
    ) -> None:
        """Save records, and the secrets of jobs that are retried. A finished job's are erased."""
        saved = list(records)
        if self._db.write(lambda db: _save(db, saved, secrets or {})):
            self._upkeep.wal_has_secrets.set()

    def job(self, job_id: int) -> Job | None:
        return next(iter(self.jobs([job_id])), None)

    def jobs(self, ids: Iterable[int]) -> list[Job]:
        """Those that exist, in order of id."""
        with self._db.reading() as db:
            return job_rows.read(db, f"SELECT record {_WITH_IDS}", {"ids": json.dumps(list(ids))})

    def last_id(self) -> int:
        """The highest id given so far. A lower one that names no job has been pruned."""
        with self._db.reading() as db:
            return job_rows.last_id(db)

    def not_found(self, job_id: int) -> NotFoundError:
        """The error for an id that names no stored job."""
        if 0 < job_id <= self.last_id():
            return NotFoundError(f"job {job_id} was pruned, as it is older than the server keeps")
        return NotFoundError(f"there is no job {job_id}")

    def job_submitted_with(self, key: str) -> Job | None:
        with self._db.reading() as db:
            return job_rows.submitted_with(db, key)

    def owners(self, ids: Iterable[int]) -> dict[int, tuple[str, float | None]]:
        """The user and `ended_at` of each of these jobs that exists."""
        query = f"SELECT json_group_array(json_array(id, user, ended_at)) {_WITH_IDS}"
        with self._db.reading() as db:
            (rows,) = db.execute(query, {"ids": json.dumps(list(ids))}).fetchone()
        return {key: (user, ended_at) for key, user, ended_at in json.loads(rows)}

    def unfinished_jobs(self) -> list[Job]:
        return list(self._jobs_where("state IN ('pending', 'starting', 'running')"))

    def finished_jobs(self, limit: int, wanted: JobFilter | None = None) -> list[Job]:
        """The newest first."""
        return self.jobs(each.job_id for each in self.endings(limit, wanted or JobFilter()))[::-1]

    def endings(self, limit: int, wanted: JobFilter) -> list[listing.Ending]:
        """Like `finished_jobs`, without reading their records."""
        with self._db.reading() as db:
            return listing.endings(db, limit, wanted)

    def jobs_ended_since(self, at: float) -> Iterator[Job]:
        return self._jobs_where("ended_at >= ?", at)

    def search(self, wanted: search.JobSearch, count: int) -> list[int]:
        with self._db.reading() as db:
            return search.first_ids(db, wanted, count)

    def attempts_since(self, at: float) -> Iterator[attempts.StoredAttempt]:
        """All the attempts of the jobs that had not ended before that time."""
        for ids in self._batches_where("ended_at IS NULL OR ended_at >= ?", at):
            with self._db.reading() as db:
                found = attempts.of_jobs(db, ids)
            yield from found

    def spec(self, job_id: int) -> JobSpec:
        """It has no values of secrets. Raises NotFoundError."""
        with self._db.reading() as db:
            if spec := specs.read(db, job_id):
                return spec
        raise self.not_found(job_id)

    def secrets(self, job_id: int) -> dict[str, str]:
        """For a member, its sweep's. Empty once the job or the sweep has finished."""
        with self._db.reading() as db:
            return secrets.read(db, job_id)

    def uploads_since(self, at: float) -> list[tuple[str, str]]:
        """(user, upload id) for each job with an upload that had not ended before `at`."""
        used = "SELECT user, upload FROM jobs INDEXED BY jobs_with_upload WHERE upload IS NOT NULL"
        query = f"""
            SELECT json_group_array(json_array(user, upload))
            FROM ({used} AND ended_at IS NULL UNION {used} AND ended_at >= ?)
        """
        with self._db.reading() as db:
            (rows,) = db.execute(query, (at,)).fetchone()
        return [(user, upload) for user, upload in json.loads(rows)]

    def prune(self, ended_before: float, most: int = 100) -> int:
        """Delete up to `most` jobs that ended before that time, and return how many."""
        return self._pruner.prune(ended_before, most)

    def keeping(self, ids: Iterable[int]) -> contextlib.AbstractContextManager[None]:
        """Prune none of these jobs, nor the rest of their sweeps, until the block ends.

        Look a job up inside the block, and save what relies on it before the block ends.
        """
        return self._pruner.keeping(ids)

    def save_inventory(self, agent: str, inventory: Inventory, isolated: bool) -> None:
        row = (agent, isolated, codec.encode(inventory).decode())
        self._execute("INSERT OR REPLACE INTO inventories VALUES (?, ?, ?)", *row)

    def inventories(self) -> list[tuple[str, Inventory, bool]]:
        with self._db.reading() as db:
            rows = db.execute("SELECT agent, inventory, isolated FROM inventories").fetchall()
            return [
                (agent, codec.decode(text, Inventory), bool(flag)) for agent, text, flag in rows
            ]

    def save_cordon(self, cordon: Cordon, lifted: bool = False) -> None:
        key = (cordon.host, cordon.device or "")
        if lifted:
            self._execute("DELETE FROM cordons WHERE host = ? AND device = ?", *key)
        else:
            values = (*key, cordon.reason, cordon.cause, cordon.until, cordon.drain_at)
            self._execute("INSERT OR REPLACE INTO cordons VALUES (?, ?, ?, ?, ?, ?)", *values)

    def cordons(self) -> list[Cordon]:
        with self._db.reading() as db:
            rows = db.execute(
                "SELECT host, device, reason, cause, until, drain_at FROM cordons"
            ).fetchall()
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

    def add_reservation(self, terms: Reservation) -> Reservation:
        """Returns it with its id."""
        insert = "INSERT INTO reservations VALUES (NULL, ?, ?, ?, ?, ?)"
        return replace(terms, id=self._execute(insert, *astuple(terms)[1:]))

    def delete_reservation(self, key: int) -> None:
        self._execute("DELETE FROM reservations WHERE id = ?", key)

    def reservations(self, now: float) -> list[Reservation]:
        """Those that have not ended."""
        with self._db.reading() as db:
            rows = db.execute("SELECT * FROM reservations WHERE ends_at > ?", (now,)).fetchall()
        return [
            Reservation(id=key, team=team, gpus=gpus, starts_at=start, ends_at=end, reason=reason)
            for key, team, gpus, start, end, reason in rows
        ]

    def tokens_by_hash(self) -> dict[str, TokenView]:
        with self._db.reading() as db:
            rows = db.execute("SELECT hash, id, user, admin, created_at FROM tokens").fetchall()
            return {
                digest: TokenView(id=key, user=user, admin=bool(admin), created_at=at)
                for digest, key, user, admin, at in rows
            }

    def add_token(self, digest: str, user: str, admin: bool, now: float) -> TokenView:
        insert = "INSERT INTO tokens (hash, user, admin, created_at) VALUES (?, ?, ?, ?)"
        key = self._execute(insert, digest, user, admin, now)
        return TokenView(id=key, user=user, admin=admin, created_at=now)

    def delete_token(self, token_id: int) -> None:
        self._execute("DELETE FROM tokens WHERE id = ?", token_id)

    def _execute(self, statement: str, *values: object) -> int:
        """Commit one statement, and return the id of the row that it inserted, if any."""
        return self._db.write(lambda db: db.execute(statement, values).lastrowid or 0)

    def _jobs_where(self, condition: str, *values: object) -> Iterator[Job]:
        for ids in self._batches_where(condition, *values):
            yield from self.jobs(ids)

    def _batches_where(self, condition: str, *values: object) -> Iterator[list[int]]:
        """Jobs' ids, in order."""
        query = f"SELECT json_group_array(id) FROM jobs WHERE {condition}"
        with self._db.reading() as db:
            ids = sorted(json.loads(db.execute(query, values).fetchone()[0]))
        for first in range(0, len(ids), _JOBS_PER_READ):
            yield ids[first : first + _JOBS_PER_READ]


def _save(
    db: sqlite3.Connection, records: Sequence[Record], renewed: Mapping[int, Mapping[str, str]]
) -> bool:
    """Return whether a secret was erased or replaced."""
    job_rows.update(db, records)
    for job_id, values in renewed.items():
        secrets.put(db, job_id, values)
    return secrets.erase_finished(db, [*renewed, *(each.id for each in records)]) or bool(renewed)


def _reusable_bytes(db: sqlite3.Connection) -> int:
    """Room that pruning has freed inside the database's file."""
    query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    return int(db.execute(query).fetchone()[0])
