import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gangline.errors import UnavailableError
from gangline.framework.store import connections, upkeep
from support.stores import add, finish
from support.waiting import until


@contextlib.contextmanager
def stuck_write(store):
    begun, released = threading.Event(), threading.Event()

    def change(db):
        db.execute("DELETE FROM jobs")
        begun.set()
        released.wait()

    with ThreadPoolExecutor() as pool:
        pool.submit(store._db.write, change)
        try:
            assert begun.wait(60)
            yield
        finally:
            released.set()


@contextlib.contextmanager
def long_read(store):
    with store._db.reading() as db:
        db.execute("BEGIN")
        db.execute("SELECT count(*) FROM jobs").fetchall()
        yield
        db.rollback()


def test_a_read_waits_for_no_write_and_no_other_read(store):
    jobs = finish(store, add(store))
    with stuck_write(store), contextlib.ExitStack() as reads:
        for _ in range(20):
            reads.enter_context(long_read(store))
        assert (store.finished_jobs(5), store.spec(1).command) == (jobs, ["true"])


def test_a_write_waits_for_no_read(store):
    with long_read(store):
        assert add(store) == store.unfinished_jobs()


def test_threads_that_come_and_go_leave_no_files_open(store):
    def open_files_after(threads):
        for _ in range(threads):
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(store.job, 1).result() is None
        return sum("jobs.db" in file.path for file in psutil.Process().open_files())

    assert open_files_after(1) == open_files_after(100)


def test_the_wal_is_emptied_under_constant_readers(store, path, monkeypatch):
    monkeypatch.setattr(upkeep, "_MAX_WAL_BYTES", 100_000)
    wal, stop = path.with_name("jobs.db-wal"), threading.Event()
    add(store)
    store.maintain()

    def read():
        count = 0
        while not stop.is_set():
            count += len(store.jobs(range(50)))
        return count

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for _ in range(4)]
        try:
            for _ in range(3):
                until(lambda: add(store, env={"A": "x" * 50_000}) and wal.stat().st_size > 100_000)
                until(lambda: store.maintain() or wal.stat().st_size == 0)
        finally:
            stop.set()
    assert sum(reader.result() for reader in readers) > 0


def test_a_stalled_write_is_trouble_while_it_lasts(store, monkeypatch):
    monkeypatch.setattr(connections, "_STALLED_S", 0)
    with stuck_write(store):
        assert "a write to the store has taken" in until(store.trouble)
    assert store.trouble() is None


def test_a_failed_write_is_trouble_until_writes_work_again(store, path):
    store._db._writer.execute("PRAGMA query_only = ON")
    with pytest.raises(UnavailableError, match="readonly"):
        add(store)
    store.maintain()
    assert store.trouble() == "the store cannot be written: attempt to write a readonly database"
    store._db._writer.execute("PRAGMA query_only = OFF")
    store.maintain()
    assert store.trouble() is None
    assert store.sizes().database_bytes == path.stat().st_size
