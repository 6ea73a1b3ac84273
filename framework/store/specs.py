"""Jobs' specs, and the environments that they share.

Most of a spec is the submitter's environment, which hardly changes from one submit to the next. So
a spec names one of its user's stored environments, and holds only the variables that differ.
"""

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

from gangline.framework.store import new_jobs
from gangline.spec.model import JobSpec

_ENVIRONMENTS_TRIED = 8
_MOST_THAT_DIFFERS = 0.2  # of a stored environment's size
_READ = """
    SELECT job, spec, variables
    FROM jobs
        JOIN specs ON job = coalesce(member_of, jobs.id)
        LEFT JOIN environments ON environments.id = environment
    WHERE jobs.id = ?
"""
_DELETE_IF_UNUSED = """
    DELETE FROM environments
    WHERE id = ? AND NOT EXISTS (SELECT 1 FROM specs WHERE environment = environments.id)
"""


def add(db: sqlite3.Connection, job_id: int, user: str, fields: Mapping[str, Any]) -> None:
    environment = None
    if variables := fields.get("inherited_env"):
        environment, differing = _share(db, user, variables)
        fields = {**fields, "inherited_env": differing}
    db.execute("INSERT INTO specs VALUES (?, ?, ?)", (job_id, environment, json.dumps(fields)))


def read(db: sqlite3.Connection, job_id: int) -> JobSpec | None:
    if not (row := db.execute(_READ, (job_id,)).fetchone()):
        return None
    owner, text, shared = row
    fields = json.loads(text)
    if shared:
        fields["inherited_env"] = json.loads(shared) | fields["inherited_env"]
    # Skip validation: a stricter release must still read specs that an older one accepted.
    spec = JobSpec.model_construct(**fields)
    return spec if owner == job_id else new_jobs.members_spec(spec, job_id - owner - 1)


def delete(db: sqlite3.Connection, job_id: int) -> None:
    deleted = db.execute("DELETE FROM specs WHERE job = ? RETURNING environment", (job_id,))
    db.executemany(_DELETE_IF_UNUSED, deleted.fetchall())


def _share(
    db: sqlite3.Connection, user: str, variables: Mapping[str, str]
) -> tuple[int, dict[str, str]]:
    """Find or add a stored environment. Return its id and the variables that differ from it."""
    newest = "SELECT id, variables FROM environments WHERE user = ? ORDER BY id DESC LIMIT ?"
    for key, text in db.execute(newest, (user, _ENVIRONMENTS_TRIED)).fetchall():
        stored = json.loads(text)
        differing = {name: value for name, value in variables.items() if stored.get(name) != value}
        small = not differing or len(json.dumps(differing)) <= len(text) * _MOST_THAT_DIFFERS
        if small and stored.keys() <= variables.keys():
            return key, differing
    insert = "INSERT INTO environments (user, variables) VALUES (?, ?)"
    return db.execute(insert, (user, json.dumps(variables))).lastrowid or 0, {}
