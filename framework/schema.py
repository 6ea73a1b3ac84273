"""The store's tables, and the way from each version of them to the next."""

import sqlite3
from pathlib import Path

from gangline.errors import UnavailableError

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
)


def migrate(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise UnavailableError(
            f"{path} has schema version {version}, and this Gangline reads up to "
            f"{len(MIGRATIONS)}; upgrade Gangline"
        )
    for step, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {step}; COMMIT;")
