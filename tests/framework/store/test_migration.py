"""The migration to schema 7, which rewrites every spec."""

import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from gangline.errors import UnavailableError
from gangline.framework.store.job_filter import JobFilter
from support.disks import fill_disk, small_disk
from support.stores import add, finish, index_names, opened, select, shell_environment

RELEASED = Path(__file__).with_name("released")
OLD_JOBS = range(6, 306)
KILLED_AT = """
import os, pathlib, sqlite3, sys
from gangline.framework.store.database import Store

def connect(*arguments, connect=sqlite3.connect, **options):
    db = connect(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")  # so that the unfinished changes reach the disk
    db.set_trace_callback(lambda statement: sys.argv[2] in statement and os._exit(9))
    return db

sqlite3.connect = connect
Store(pathlib.Path(sys.argv[1]))
"""


def old_fields(key):
    named = {"name": "true"} if key % 2 else {}
    return {"command": ["true"], "inherited_env": shell_environment(PWD=f"/{key}\udcff"), **named}


def write_old_store(path, version=4):
    """A released store, and many copies of its job 1, each with an environment."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript((RELEASED / f"v{version}.sql").read_text())
        db.execute("CREATE TEMP TABLE copy AS SELECT * FROM jobs WHERE id = 1")
        for key in OLD_JOBS:
            db.execute("UPDATE copy SET id = ?, record = json_set(record, '$.id', ?)", (key, key))
            db.execute("INSERT INTO jobs SELECT * FROM copy")
            db.execute("INSERT INTO specs VALUES (?, ?)", (key, json.dumps(old_fields(key))))
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")


def assert_whole(path):
    with opened(path) as store:
        assert len(store.jobs(range(1000))) == OLD_JOBS[-1]
        for key in OLD_JOBS:
            assert store.spec(key).model_dump(exclude_defaults=True) == old_fields(key)
    assert select(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("version", [4, 5, 6])
def test_an_old_store_shrinks_and_gains_all_that_a_new_one_has(path, version):
    write_old_store(path, version)
    size = path.stat().st_size
    assert_whole(path)
    assert path.stat().st_size < size / 2
    with opened(path) as store:
        names = [job.public_name for job in store.jobs(range(3, 8))]
        assert names == ["unnamed", "unnamed[n=a]", "unnamed[n=b]", "unnamed", None]
        index_names(store)
        seen = store.finished_jobs(1000, JobFilter(name_contains="true", searched_by="other"))
        assert [job.id for job in seen] == [key for key in OLD_JOBS if key % 2][::-1]

        finish(store, store.jobs([2, 4]))  # Sweep 3 comes after job 2, and job 4 is its member.
        assert store.prune(10**10, most=1000) == len(OLD_JOBS) + 1
        assert [job.id for job in store.jobs(range(1000))] == [2, 3, 4, 5]
        assert add(store)[0].id == OLD_JOBS.stop


@pytest.mark.production
@pytest.mark.parametrize("at", ["VACUUM INTO", "DROP TABLE old_specs", "version = 7", "VACUUM;"])
def test_a_migration_that_is_killed_loses_nothing(path, at):
    write_old_store(path, 6)
    assert subprocess.run([sys.executable, "-Pc", KILLED_AT, path, at]).returncode == 9
    assert_whole(path)
    assert sorted(each.name for each in path.parent.iterdir()) == ["jobs.db", "jobs.db.v6.backup"]
    assert select(f"{path}.v6.backup", "SELECT count(spec) FROM specs") == [(len(OLD_JOBS) + 3,)]


@pytest.mark.root
@pytest.mark.parametrize("room", [0.5, 1.15], ids=["during the copy", "during the migration"])
def test_a_migration_that_fills_the_disk_loses_nothing(path, room):
    with small_disk(path.parent, mib=16):
        write_old_store(path, 6)
        filler = fill_disk(path.parent, leaving=int(path.stat().st_size * room))
        with pytest.raises(UnavailableError, match="disk is full"):
            opened(path)
        assert select(path, "PRAGMA user_version") == [(6,)]
        assert Path(f"{path}.v6.backup").exists() == (room > 1)
        filler.unlink()
        assert_whole(path)
