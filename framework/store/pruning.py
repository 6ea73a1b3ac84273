"""Delete old jobs, a small batch at a time.

A sweep's members stay until the sweep itself has gone, so a sweep that can be retried has them all.
Its spec goes with the last of them.
"""

import contextlib
import json
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator

from gangline.framework.store import name_index, specs
from gangline.framework.store.connections import Connections

# A job's head is its sweep, or the job itself if it is not a member.
_PRUNABLE = """
    SELECT json_group_array(json_array(id, head)) FROM (
        SELECT id, coalesce(member_of, id) AS head FROM jobs AS old INDEXED BY jobs_by_end
        WHERE ended_at < :ended_before
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = old.member_of)
            AND NOT EXISTS (
                SELECT 1 FROM dependencies JOIN jobs ON id = dependent
                WHERE awaited = coalesce(old.member_of, old.id) AND ended_at IS NULL
            )
            AND head NOT IN (
                SELECT coalesce(member_of, id) FROM jobs
                WHERE id IN (SELECT value FROM json_each(:kept))
            )
        ORDER BY ended_at LIMIT :most
    )
"""
_NEXT_HEAD = "SELECT coalesce(member_of, id) FROM jobs WHERE id >= ? ORDER BY id LIMIT 1"


class Pruner:
    def __init__(self, db: Connections) -> None:
        self._db = db
        self._kept = Counter[int]()
        self._lock = threading.Lock()

    def prune(self, ended_before: float, most: int) -> int:
        with self._lock:
            values = {"ended_before": ended_before, "most": most, "kept": json.dumps([*self._kept])}
            return self._db.write(lambda db: _delete_batch(db, values))

    @contextlib.contextmanager
    def keeping(self, ids: Iterable[int]) -> Iterator[None]:
        kept = Counter(ids)
        with self._lock:
            self._kept += kept
        try:
            yield
        finally:
            with self._lock:
                self._kept -= kept


def _delete_batch(db: sqlite3.Connection, values: dict[str, object]) -> int:
    heads = dict(json.loads(db.execute(_PRUNABLE, values).fetchone()[0]))
    name_index.remove(db, list(heads))
    for table, column in (("jobs", "id"), ("dependencies", "dependent"), ("secrets", "job")):
        delete = f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
        db.execute(delete, (json.dumps(list(heads)),))
    for head in set(heads.values()):
        if db.execute(_NEXT_HEAD, (head,)).fetchone() != (head,):
            specs.delete(db, head)
    return len(heads)
