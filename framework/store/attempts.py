"""Read when attempts had GPUs. SQLite parses the records, without Python's global lock."""

import json
import sqlite3
from typing import NamedTuple

_OF_JOBS = """
    SELECT json_group_array(json_array(
        jobs.id,
        user,
        json_extract(attempt.value, '$.team'),
        json_extract(attempt.value, '$.launched_at'),
        json_extract(attempt.value, '$.ended_at'),
        (
            SELECT sum(json_extract(task.value, '$.resources.gpus'))
            FROM json_each(attempt.value, '$.tasks') AS task
        ),
        json_extract(attempt.value, '$.failure.fault')
    ))
    FROM jobs, json_each(record, '$.attempts') AS attempt
    WHERE jobs.id IN (SELECT value FROM json_each(?))
"""


class StoredAttempt(NamedTuple):
    job_id: int
    user: str
    team: str | None
    launched_at: float
    ended_at: float | None
    gpus: int
    fault: str | None


def of_jobs(db: sqlite3.Connection, job_ids: list[int]) -> list[StoredAttempt]:
    (rows,) = db.execute(_OF_JOBS, (json.dumps(job_ids),)).fetchone()
    return list(map(StoredAttempt._make, json.loads(rows)))
