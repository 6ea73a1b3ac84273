"""Write and read jobs' records, many to a statement.

sqlite3 gives up Python's global lock for each row that it returns and each statement that it runs.
While the scheduler's thread is busy, getting the lock back takes milliseconds every time.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gangline.framework.core.state.jobs import Job
from gangline.framework.store import new_jobs, secrets, specs
from gangline.protocol import codec
from gangline.protocol.api_types import State
from gangline.spec.model import JobSpec

_ROWS_PER_STATEMENT = 200
_INSERT = """
    INSERT INTO jobs (
        id, user, state, ended_at, record, name, public_name, member_of, submitted_at,
        latest_submit, submit_key, upload
    ) VALUES {rows}
"""
_UPDATE = """
    UPDATE jobs SET user = column2, state = column3, ended_at = column4, record = column5
    FROM (VALUES {rows}) WHERE id = column1
"""
_INSERT_DEPENDENCIES = """
    INSERT OR IGNORE INTO dependencies
    SELECT coalesce(member_of, id), ? FROM jobs WHERE id IN (SELECT value FROM json_each(?))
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


def add(db: sqlite3.Connection, submission: Submission) -> list[Job]:
    """Return the new job, followed by its members if it is a sweep."""
    job, spec = replace(submission.job, id=last_id(db) + 1), submission.spec
    new = [job, *new_jobs.members(job, spec)]
    (latest,) = db.execute("SELECT coalesce(max(latest_submit), 0) FROM jobs").fetchone()

    def row(each: Job) -> tuple[object, ...]:
        return (
            *_columns(Record.of(each)),
            *(each.name, each.public_name, each.member_of),
            *(job.submitted_at, max(latest, job.submitted_at)),
            *((submission.key, spec.upload_id) if each is job else (None, None)),
        )

    _execute_in_bulk(db, _INSERT, list(map(row, new)))
    specs.add(db, job.id, job.user, spec.model_dump(exclude_defaults=True))
    secrets.put(db, job.id, secrets.to_store(spec.secret_values, spec.image_login))
    if job.after:
        db.execute(_INSERT_DEPENDENCIES, (job.id, json.dumps(job.after)))
    return new


def update(db: sqlite3.Connection, records: Sequence[Record]) -> None:
    latest = {record.id: record for record in records}
    _execute_in_bulk(db, _UPDATE, list(map(_columns, latest.values())))


def read(db: sqlite3.Connection, query: str, values: Mapping[str, object]) -> list[Job]:
    """The jobs whose `record` the query selects, in order of id."""
    in_one_row = f"SELECT group_concat(record, char(10)) FROM ({query})"
    (lines,) = db.execute(in_one_row, values).fetchone()
    jobs = [codec.decode(line, Job) for line in lines.split("\n")] if lines else []
    return sorted(jobs, key=lambda job: job.id)


def submitted_with(db: sqlite3.Connection, key: str | None) -> Job | None:
    found = read(db, "SELECT record FROM jobs WHERE submit_key = :key", {"key": key})
    return found[0] if found else None


def last_id(db: sqlite3.Connection) -> int:
    """The highest id ever given, even if that job has been pruned."""
    row = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'").fetchone()
    return int(row[0]) if row else 0


def _columns(record: Record) -> tuple[object, ...]:
    return record.id, record.user, record.state, record.ended_at, record.json


def _execute_in_bulk(
    db: sqlite3.Connection, statement: str, rows: list[tuple[object, ...]]
) -> None:
    for first in range(0, len(rows), _ROWS_PER_STATEMENT):
        batch = rows[first : first + _ROWS_PER_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
        db.execute(statement.format(rows=marks), [value for row in batch for value in row])
