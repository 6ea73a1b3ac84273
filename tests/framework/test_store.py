import contextlib
import sqlite3

import pytest

from gangline.errors import UnavailableError
from gangline.framework import intake
from gangline.framework.store import Store
from gangline.spec import parse_spec
from support.bench import Bench, host, rank_failed


def test_a_job_comes_back_as_it_was_saved(tmp_path):
    spec = parse_spec({"command": ["echo", "\udcff"], "gpus": 2, "env": {"A": "1"}})
    bench = Bench({"a": host(1, ids=True), "b": 1})
    job = bench.run(2)
    bench.update(job.attempt.tasks[0], "running", rank_failed(0))
    with contextlib.closing(Store(tmp_path / "db")) as store:
        store.add_job(spec, lambda job_id: intake.new_job(job_id, spec, "ann", 0))
        store.save_jobs([job])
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
