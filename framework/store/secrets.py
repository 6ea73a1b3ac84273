"""The values of jobs' secrets, kept only while the job can run. Members use their sweep's."""

import json
import sqlite3
from collections.abc import Iterable, Mapping

from gangline.spec.model import ImageLogin, JobSpec

_IMAGE_LOGIN = "image login"  # It is kept among the variables, under a name that none can have.
# When SQLite rebalances a table it can leave stale copies of rows behind, even with secure_delete.
# A page of padding pushes the values into overflow pages, which it never copies and always wipes.
_PUT = """
    INSERT OR REPLACE INTO secrets
    SELECT coalesce(member_of, id), zeroblob((SELECT page_size FROM pragma_page_size)), ?
    FROM jobs WHERE id = ?
"""
_READ = "SELECT variables FROM jobs JOIN secrets ON job = coalesce(member_of, id) WHERE id = ?"
_ERASE = """
    DELETE FROM secrets
    WHERE job IN (SELECT value FROM json_each(?))
        AND (SELECT state FROM jobs WHERE id = job) IN ('succeeded', 'failed', 'cancelled')
"""


def to_store(variables: Mapping[str, str], login: ImageLogin | None) -> dict[str, str]:
    return {**variables, **({_IMAGE_LOGIN: json.dumps(login.model_dump())} if login else {})}


def with_secrets(spec: JobSpec, stored: Mapping[str, str]) -> JobSpec:
    variables = dict(stored)
    text = variables.pop(_IMAGE_LOGIN, None)
    login = ImageLogin.model_construct(**json.loads(text)) if text else None
    return spec.model_copy(update={"secret_values": variables, "image_login": login})


def put(db: sqlite3.Connection, job_id: int, values: Mapping[str, str]) -> None:
    if values:
        db.execute(_PUT, (json.dumps(dict(values)), job_id))


def read(db: sqlite3.Connection, job_id: int) -> dict[str, str]:
    row = db.execute(_READ, (job_id,)).fetchone()
    return dict(json.loads(row[0])) if row else {}


def erase_finished(db: sqlite3.Connection, job_ids: Iterable[int]) -> bool:
    """Return whether any of these jobs had some. Copies stay in the WAL until it is emptied."""
    return db.execute(_ERASE, (json.dumps(list(job_ids)),)).rowcount > 0
