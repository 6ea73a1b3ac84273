"""Fill a store with no server."""

import contextlib
import sqlite3

from gangline.framework.store import new_jobs
from gangline.framework.store.database import Record, Store, Submission
from gangline.spec.model import parse_spec


def opened(path):
    return contextlib.closing(Store(path))


def submission(user="ann", at=1, key=None, **fields):
    spec = parse_spec({"command": ["true"], **fields})
    return Submission(new_jobs.new_job(0, spec, user, at), spec, key)


def add(store, **fields):
    """Return the new job and then its members."""
    return store.add_jobs([submission(**fields)])[0][1]


def finish(store, jobs, state="succeeded", at=10):
    for job in jobs:
        job.state, job.ended_at = state, at
    store.save_jobs(map(Record.of, jobs))
    return jobs


def reopen(store, jobs, secrets=None):
    for job in jobs:
        job.state, job.ended_at = "pending", None
    store.save_jobs(map(Record.of, jobs), secrets)


def index_names(store):
    while store.index_names():
        pass


def select(path, query):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


def shell_environment(**changes):
    return {f"TOOL_{n}_HOME": f"/home/ann/opt/tool-{n}/lib" for n in range(60)} | changes
