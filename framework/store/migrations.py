"""The store's tables, and the migrations from each schema version to the next."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path

# Step N takes a store from version N to N + 1. A released step is never edited.
MIGRATIONS = (
    """
    CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        user TEXT NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        record TEXT NOT NULL
    );
    CREATE INDEX jobs_by_state ON jobs (state, id);
    -- Apart from the records, which are small and often rewritten.
    CREATE TABLE specs (job INTEGER PRIMARY KEY REFERENCES jobs, spec TEXT NOT NULL);
    """,
    """
    CREATE TABLE inventories (agent TEXT PRIMARY KEY, isolated INTEGER, inventory TEXT NOT NULL);
    -- An empty device stands for the whole host.
    CREATE TABLE cordons (host TEXT, device TEXT, reason TEXT NOT NULL, PRIMARY KEY (host, device));
    """,
    """
    CREATE TABLE tokens (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        hash TEXT NOT NULL UNIQUE,
        user TEXT NOT NULL,
        admin INTEGER NOT NULL,
        created_at REAL NOT NULL
    );
    ALTER TABLE jobs ADD COLUMN submit_key TEXT;
    CREATE UNIQUE INDEX jobs_by_submit_key ON jobs (submit_key);
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    """,
    "CREATE INDEX jobs_by_user ON jobs (user, id);",
    """
    ALTER TABLE jobs ADD COLUMN name TEXT;
    ALTER TABLE jobs ADD COLUMN submitted_at REAL;
    UPDATE jobs SET
        name = json_extract(record, '$.name'),
        submitted_at = json_extract(record, '$.submitted_at');
    -- A search reads this index, and not every job's record.
    CREATE INDEX jobs_by_submission ON jobs (submitted_at, name);
    """,
    """
    ALTER TABLE cordons ADD COLUMN cause TEXT NOT NULL DEFAULT 'admin';
    ALTER TABLE cordons ADD COLUMN until REAL;
    ALTER TABLE cordons ADD COLUMN drain_at REAL;
    UPDATE cordons SET cause = 'gpu_fault' WHERE reason GLOB 'job [0-9]* found that *';
    """,
)


def open_database(path: Path) -> sqlite3.Connection:
    """Create the database, or check and migrate it. A damaged or too new file is left untouched."""
    if not path.exists():
        _create_atomically(path, lambda new: _migrate(new, 0))
    db = sqlite3.connect(path, check_same_thread=False)
    try:
        version = _check(db)
        if version < len(MIGRATIONS):
            _create_atomically(path.with_name(f"{path.name}.v{version}.backup"), db.backup)
            _migrate(db, version)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
    except BaseException:
        db.close()
        raise
    return db


def _check(db: sqlite3.Connection) -> int:
    advice = "it is left untouched; restore a backup, or move it away to start afresh"
    try:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        raise ValueError(f"it is damaged ({error}); {advice}") from error
    if version > len(MIGRATIONS):
        raise ValueError(
            f"it has schema version {version}, and this Gangline reads up to {len(MIGRATIONS)}"
        )
    if verdict != "ok" or version < 1:
        raise ValueError(f"it is damaged ({'empty' if verdict == 'ok' else verdict}); {advice}")
    return int(version)


def _migrate(db: sqlite3.Connection, version: int) -> None:
    for step, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {step}; COMMIT;")


def _create_atomically(path: Path, fill: Callable[[sqlite3.Connection], None]) -> None:
    """Create a database atomically: fill a temporary file, then rename it to `path`."""
    scratch = path.with_name(f"{path.name}.new")
    scratch.unlink(missing_ok=True)
    # The database holds users' environment variables. SQLite gives its journal files the same mode.
    scratch.touch(0o600)
    with contextlib.closing(sqlite3.connect(scratch)) as db:
        fill(db)
    scratch.replace(path)
