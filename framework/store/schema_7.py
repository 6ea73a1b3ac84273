"""The migration from schema 6 to 7, which needs Python to find the environments that jobs share."""

import json
import sqlite3

from gangline.framework.store import specs

_BEFORE_SPECS = (
    "ALTER TABLE specs RENAME TO old_specs",
    """
    CREATE TABLE environments (id INTEGER PRIMARY KEY, user TEXT NOT NULL, variables TEXT NOT NULL)
    """,
    "CREATE INDEX environments_by_user ON environments (user)",
    # A sweep's members have no row. Their sweep's row may outlast the sweep while it is pruned.
    "CREATE TABLE specs (job INTEGER PRIMARY KEY, environment INTEGER, spec TEXT NOT NULL)",
)
_AFTER_SPECS = (
    "DROP TABLE old_specs",
    "CREATE INDEX specs_by_environment ON specs (environment)",
    "CREATE TABLE secrets (job INTEGER PRIMARY KEY, padding BLOB, variables TEXT NOT NULL)",
    "ALTER TABLE jobs ADD COLUMN public_name TEXT",
    "ALTER TABLE jobs ADD COLUMN member_of INTEGER",
    "ALTER TABLE jobs ADD COLUMN upload TEXT",
    # The highest submitted_at of this job and those before it.
    "ALTER TABLE jobs ADD COLUMN latest_submit REAL",
    # The state under which the job is in the table `names`, if it is there.
    "ALTER TABLE jobs ADD COLUMN indexed_as TEXT",
    "DROP INDEX jobs_by_user",
    "DROP INDEX jobs_by_end",
    "DROP INDEX jobs_by_submission",
    """
    UPDATE jobs SET
        member_of = json_extract(record, '$.member_of'),
        upload = (SELECT json_extract(spec, '$.upload_id') FROM specs WHERE job = jobs.id),
        latest_submit = latest
    FROM (SELECT id AS job, max(submitted_at) OVER (ORDER BY id) AS latest FROM jobs) AS times
    WHERE times.job = id
    """,
    # A member's name is its sweep's and then its values in brackets, which other users still see.
    """
    UPDATE jobs SET public_name = 'unnamed' || iif(
        instr(jobs.name, head.name || '[') = 1, substr(jobs.name, length(head.name) + 1), ''
    )
    FROM jobs AS head JOIN specs ON job = head.id
    WHERE head.id = coalesce(jobs.member_of, jobs.id)
        AND coalesce(json_extract(spec, '$.name'), '') = ''
    """,
    """
    UPDATE jobs SET record = json_set(record, '$.public_name', public_name)
    WHERE public_name IS NOT NULL
    """,
    "CREATE INDEX jobs_by_user ON jobs (user, state)",
    "CREATE INDEX jobs_by_end ON jobs (ended_at, member_of)",
    "CREATE INDEX jobs_by_latest_submit ON jobs (latest_submit)",
    "CREATE INDEX jobs_with_upload ON jobs (ended_at, user, upload) WHERE upload IS NOT NULL",
    """
    CREATE INDEX jobs_to_index ON jobs (id) WHERE ended_at IS NOT NULL AND indexed_as IS NOT state
    """,
    """
    CREATE VIRTUAL TABLE names
    USING fts5(words, content = '', columnsize = 0, detail = none, tokenize = ascii)
    """,
    # Where `after` names a member, `awaited` is its sweep.
    """
    CREATE TABLE dependencies (awaited INTEGER, dependent INTEGER, PRIMARY KEY (awaited, dependent))
    WITHOUT ROWID
    """,
    "CREATE INDEX dependencies_by_dependent ON dependencies (dependent)",
    """
    INSERT OR IGNORE INTO dependencies
    SELECT coalesce(other.member_of, other.id), jobs.id
    FROM jobs, json_each(jobs.record, '$.after') AS named JOIN jobs AS other ON other.id = value
    """,
)


def migrate(db: sqlite3.Connection) -> None:
    for statement in _BEFORE_SPECS:
        db.execute(statement)
    old = "SELECT job, user, spec FROM old_specs JOIN jobs ON id = job ORDER BY job"
    for job_id, user, fields in db.execute(old):
        specs.add(db, job_id, user, json.loads(fields))
    for statement in _AFTER_SPECS:
        db.execute(statement)
