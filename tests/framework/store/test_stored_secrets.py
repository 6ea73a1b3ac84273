import re
import subprocess
from random import Random

from gangline.framework.store.database import Record
from support.stores import add, finish, opened, reopen, submission


def with_secret(value):
    return {"secret": ["KEY"], "secret_values": {"KEY": value}}


def on_disk(path):
    """Another process reads the files, since closing one here would drop SQLite's locks on it."""
    content = subprocess.check_output(["cat", *path.parent.iterdir()])
    return {found.decode() for found in re.findall(rb"hush-\d+-", content)}


def test_a_sweeps_secrets_last_until_the_sweep_has_finished(store, path):
    sweep, first, second = add(
        store, name="{x}", sweep={"x": [1, 2]}, **with_secret("hush-1-\udcff")
    )
    finish(store, [first])
    assert store.secrets(second.id) == store.secrets(sweep.id) == {"KEY": "hush-1-\udcff"}
    assert [store.spec(job.id).secret_values for job in (sweep, second)] == [{}, {}]
    assert on_disk(path) == {"hush-1-"}
    finish(store, [second, sweep], "failed")
    store.maintain()
    assert (store.secrets(second.id), on_disk(path)) == ({}, set())

    reopen(store, [sweep, second], {second.id: {"KEY": "hush-2-"}})
    assert store.secrets(second.id) == store.secrets(sweep.id) == {"KEY": "hush-2-"}


def test_secrets_of_a_retry_that_has_already_ended_are_not_kept(store, path):
    (job,) = finish(store, add(store), "cancelled")
    store.save_jobs([Record.of(job)], {job.id: {"KEY": "hush-1-"}})
    store.maintain()
    assert (store.secrets(job.id), on_disk(path)) == ({}, set())


def test_no_copy_of_an_erased_secret_is_left_among_many(store, path):
    random = Random(0)
    values = [f"hush-{n}-" * random.choice([1, 3, 20, 60, 900]) for n in range(1, 601)]
    jobs = [job for job, _ in store.add_jobs([submission(**with_secret(v)) for v in values])]
    random.shuffle(jobs)
    while jobs:
        finish(store, jobs[:100])
        del jobs[:100]
        store.maintain()
        assert on_disk(path) == {f"hush-{job.id}-" for job in jobs}


def test_erasing_is_completed_after_a_long_read(store, path):
    jobs = add(store, **with_secret("hush-1-"))
    with store._db.reading() as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM jobs").fetchall()
        finish(store, jobs)
        store.maintain()
        assert on_disk(path) == {"hush-1-"}
        db.rollback()
    store.maintain()
    assert on_disk(path) == set()


def test_erasing_is_completed_after_a_crash(store, path, tmp_path_factory):
    finish(store, add(store, **with_secret("hush-1-")))
    crashed = tmp_path_factory.mktemp("crashed") / path.name
    subprocess.run(["cp", *path.parent.iterdir(), crashed.parent], check=True)
    assert on_disk(crashed) == {"hush-1-"}
    with opened(crashed) as restarted:
        restarted.maintain()
        assert on_disk(crashed) == set()
