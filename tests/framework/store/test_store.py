import contextlib
import sqlite3
from pathlib import Path

import pytest

from gangline.errors import UnavailableError
from gangline.framework.store import new_jobs
from gangline.framework.store.database import Record, Store, Submission
from gangline.framework.store.job_filter import JobFilter
from gangline.framework.store.search import JobSearch
from gangline.protocol.api_types import Cordon, Reservation
from gangline.spec.model import parse_spec
from support.core_harness import CoreHarness, host, rank_failed


def test_a_job_comes_back_as_it_was_saved(tmp_path):
    spec = parse_spec({"command": ["echo", "\udcff"], "gpus": 2, "env": {"A": "1"}})
    harness = CoreHarness({"a": host(1, ids=True), "b": 1})
    job = harness.run(2)
    harness.update(job.attempt.tasks[0], "running", rank_failed(0))
    with contextlib.closing(Store(tmp_path / "db")) as store:
        store.add_jobs([Submission(new_jobs.new_job(0, spec, "u1", 0), spec)])
        store.save_jobs([Record.of(job)])
    with contextlib.closing(Store(tmp_path / "db")) as store:
        assert (store.unfinished_jobs(), store.finished_jobs(10)) == ([job], [])
        assert store.spec(1).model_dump() == spec.model_dump()


def test_a_store_from_a_newer_release_is_refused_untouched(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
        db.execute("PRAGMA user_version = 999")
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(UnavailableError, match="schema version 999"):
        Store(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).with_name("released").glob("*.sql")), ids=str
)
def test_a_store_of_each_released_version_opens_whole(tmp_path, dump):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript(dump.read_text())
    with contextlib.closing(Store(tmp_path / "db")) as store:
        (running, sweep, *members), (failed,) = store.unfinished_jobs(), store.finished_jobs(10)
        assert (sweep.after, sweep.gated, sweep.sweep.max_parallel) == ((running.id,), True, 1)
        assert [store.spec(job.id).command for job in members] == [["echo", "a"], ["echo", "b"]]
        assert store.uploads_since(0) == [("u1", "0" * 64)]
        assert (running.attempt.gpus, running.demand.require) == (2, ("memory>=1G",))
        assert failed.attempt.failure.exit_code == 3
        assert store.spec(running.id).env == {"A": "1"}
        assert store.finished_jobs(10, JobFilter(name_contains="ru", submitted_since=1)) == [failed]
        assert store.search(JobSearch(), 10) == [running.id, sweep.id, failed.id]
        assert [(each.job_id, each.gpus) for each in store.attempts_since(0)] == [(1, 1), (2, 2)]
        assert store.cordons() == [Cordon(host="c", reason="fans", cause="admin")]
        assert store.inventories()[0][1].devices[0].id == "cpu-0"


def test_a_stored_reservation_is_read_until_it_ends_and_its_id_is_not_reused(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(Path(__file__).with_name("released").joinpath("v8.sql").read_text())
    terms = {"team": "vision", "gpus": 16, "starts_at": 2000, "ends_at": 3000}
    with contextlib.closing(Store(path)) as store:
        assert store.reservations(2999) == [Reservation(id=1, reason="a deadline", **terms)]
        assert store.reservations(3000) == []
        store.delete_reservation(1)
        assert store.add_reservation(Reservation(id=0, **terms)).id == 2


def test_what_schema_7_added_is_still_read_as_it_was_written(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(Path(__file__).with_name("released").joinpath("v7.sql").read_text())
    with contextlib.closing(Store(path)) as store:
        assert store.secrets(4) == {"KEY": "hush"}
        assert store.spec(4).inherited_env == {
            "HOME": "/home/u1",
            "PATH": "/bin:" * 20,
            "PWD": "/3",
        }
        assert not store.index_names()
        (found,) = store.finished_jobs(10, JobFilter(name_contains="named", searched_by="u2"))
        assert found.id == 1


def test_a_cordon_keeps_its_cause_and_its_times(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript(Path(__file__).with_name("released").joinpath("v4.sql").read_text())
        db.executescript("UPDATE cordons SET reason = 'job 7 found that GPU-1 failed (Xid 48)'")
    new = [Cordon(host="d", drain_at=5), Cordon(host="e", cause="quarantine", until=6)]
    with contextlib.closing(Store(tmp_path / "db")) as store:
        for cordon in new:
            store.save_cordon(cordon)
        old, *rest = store.cordons()
    assert (old.cause, rest) == ("gpu_fault", new)
