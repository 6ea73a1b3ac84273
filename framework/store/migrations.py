"""The store's tables, and the migrations from each schema version to the next."""

import contextlib
import logging
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path

from gangline.framework.store import schema_7
from gangline.framework.store.backup import create_atomically, write_copy

log = logging.getLogger(__name__)

# Step N takes a store from version N to N + 1. A released step is never edited.
MIGRATIONS: tuple[str | Callable[[sqlite3.Connection], None], ...] = (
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
    schema_7.migrate,
    """
    CREATE TABLE reservations (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        team TEXT NOT NULL,
        gpus INTEGER NOT NULL,
        starts_at REAL NOT NULL,
        ends_at REAL NOT NULL,
        reason TEXT NOT NULL
    );
    """,
    """
    DROP INDEX jobs_by_end;
    -- It has every column that a search tests, so a search reads no job's record.
    CREATE INDEX jobs_by_end
    ON jobs (ended_at, id, member_of, user, state, submitted_at, name, public_name);
    """,
)


def open_database(path: Path) -> sqlite3.Connection:
    """Create the database, or check and migrate it. A damaged or too new file is left untouched."""
    if not path.exists():
        create_atomically(path, _create_tables)
    # Few statements are cached, since one that writes many rows is large.
    db = sqlite3.connect(path, check_same_thread=False, cached_statements=32)
    try:
        version = _check(db)
        if version < len(MIGRATIONS):
            _upgrade(db, path, version)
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


def _create_tables(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path)) as db:
        _migrate(db, 0)


def _upgrade(db: sqlite3.Connection, path: Path, version: int) -> None:
    backup = path.with_name(f"{path.name}.v{version}.backup")
    log.info("copying the store to %s, and migrating it from schema %d", backup, version)
    for interrupted in path.parent.glob(f"{backup.name}.new.*/"):
        shutil.rmtree(interrupted)
    write_copy(db, backup)
    # Wiping the dropped tables would take their size again in the WAL, and the copy has them.
    db.execute("PRAGMA secure_delete = OFF")
    _migrate(db, version)
    try:
        db.executescript("PRAGMA wal_checkpoint(TRUNCATE); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.OperationalError as error:
        log.warning("cannot shrink the store (%s); new jobs will use its free room", error)


def _migrate(db: sqlite3.Connection, version: int) -> None:
    for number, step in enumerate(MIGRATIONS[version:], version + 1):
        with db:
            if isinstance(step, str):
                db.executescript(f"BEGIN; {step}")
            else:
                db.execute("BEGIN")
                step(db)
            db.execute(f"PRAGMA user_version = {number}")
