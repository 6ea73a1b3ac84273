"""List the newest finished jobs that a filter admits, reading about as many rows as are listed."""

import json
import sqlite3
from typing import NamedTuple

from gangline.framework.store import name_index
from gangline.framework.store.job_filter import JobFilter
from gangline.protocol.api_types import FINAL_STATES

_ALL_IDS = range(1, 2**63 - 1)
# Clocks step, so `submitted_at` does not always rise with the id. `latest_submit` does.
_FIRST_SINCE = "SELECT id FROM jobs WHERE latest_submit >= ? ORDER BY latest_submit, id LIMIT 1"
_VISIBLE_NAME = """
    iif(public_name IS NULL OR coalesce(:searched_by, user) = user, name, public_name)
"""


class Ending(NamedTuple):
    """A finished job's record stays the same for as long as this does."""

    job_id: int
    user: str
    at: float


def endings(db: sqlite3.Connection, limit: int, wanted: JobFilter) -> list[Ending]:
    """The highest id first."""
    states = [state for state in FINAL_STATES if wanted.state in (None, state)]
    ids = _possible_ids(db, wanted)
    if not (states and ids):
        return []
    values = vars(wanted) | {"first": ids.start, "last": ids[-1], "limit": limit}
    tests = "submitted_at >= coalesce(:submitted_since, 0)"
    if wanted.user is not None:
        tests += " AND user = :user"
    in_range = "BETWEEN :first AND :last"
    if wanted.name_contains:
        values["words"] = name_index.search_expression(wanted, states)
        tests += f" AND state IN ({', '.join(map(repr, states))})"
        tests += f" AND instr({_VISIBLE_NAME}, :name_contains)"
        sources = [
            f"""SELECT names.rowid FROM names CROSS JOIN jobs ON id = names.rowid
                WHERE names MATCH :words AND names.rowid {in_range} AND indexed_as = state""",
            f"{name_index.NOT_INDEXED} AND id {in_range}",
        ]
    else:
        index = "jobs_by_state" if wanted.user is None else "jobs_by_user"
        sources = [
            f"SELECT id FROM jobs INDEXED BY {index} WHERE state = {state!r} AND id {in_range}"
            for state in states
        ]
    # Each source has its own limit, or SQLite 3.37 would sort all that the index of names finds.
    newest = "ORDER BY 1 DESC LIMIT :limit"
    found = " UNION ALL ".join(f"SELECT * FROM ({each} AND {tests} {newest})" for each in sources)
    query = f"""
        SELECT json_group_array(json_array(id, user, ended_at))
        FROM jobs WHERE id IN ({found} {newest})
    """
    (rows,) = db.execute(query, values).fetchone()
    return sorted(map(Ending._make, json.loads(rows)), reverse=True)


def _possible_ids(db: sqlite3.Connection, wanted: JobFilter) -> range:
    ids = _ALL_IDS if wanted.ids is None else wanted.ids
    if not wanted.submitted_since:
        return ids
    first = db.execute(_FIRST_SINCE, (wanted.submitted_since,)).fetchone()
    return range(max(ids.start, first[0]), ids.stop) if first else range(0)
