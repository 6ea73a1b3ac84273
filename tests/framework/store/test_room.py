import pytest

from gangline.errors import UnavailableError
from support.disks import fill_disk, small_disk
from support.stores import add, finish, opened, submission

pytestmark = pytest.mark.root

MIB = 1 << 20


@pytest.fixture
def path(tmp_path):
    with small_disk(tmp_path, mib=32):
        yield tmp_path / "jobs.db"


def test_output_and_uploads_are_refused_well_before_submits(store, path):
    store.maintain()
    assert (store.sizes().reserve_bytes, store.sizes().ballast_bytes) == (4 * MIB, 2 * MIB)
    store.room.check(20 * MIB)
    with pytest.raises(UnavailableError, match=r"disk is full: it has 29.* free, and keeps 4"):
        store.room.check(28 * MIB)
    assert store.trouble() is None

    fill_disk(path.parent, leaving=3 * MIB)
    store.maintain()
    assert "nearly full" in store.trouble()
    with pytest.raises(UnavailableError, match="disk is full"):
        store.room.check(0)
    with pytest.raises(UnavailableError, match="disk is full"):
        add(store, name="{x}", sweep={"x": list(range(5000))})
    (job,) = add(store, key="k")

    filler = fill_disk(path.parent, leaving=MIB // 2)
    with pytest.raises(UnavailableError, match="disk is full"):
        add(store)
    assert store.add_jobs([submission(key="k")]) == [(job, [])]
    filler.unlink()
    store.maintain()
    assert (store.trouble(), add(store)[0].id) == (None, 2)


def test_results_are_saved_from_the_ballast_while_the_disk_keeps_filling(store, path):
    jobs = [job for job, _ in store.add_jobs([submission() for _ in range(200)])]
    store.maintain()
    saved = 0

    def save_all():
        nonlocal saved
        for job in jobs:
            fill_disk(path.parent)
            saved += len(finish(store, [job]))

    with pytest.raises(UnavailableError, match="disk is full"):
        save_all()
    assert len(store.finished_jobs(200)) == saved > 20
    assert store.trouble() == "the store cannot be written: database or disk is full"

    (path.parent / "filler").unlink()
    store.maintain()
    assert (store.trouble(), store.sizes().ballast_bytes) == (None, 2 * MIB)


def test_pruning_makes_room_for_submits_on_a_disk_that_the_store_has_filled(store, path):
    for _ in range(30):
        finish(store, add(store, env={"A": "x" * 100_000}))
    store.maintain()
    fill_disk(path.parent, leaving=MIB // 2)
    with pytest.raises(UnavailableError, match="disk is full"):
        add(store)
    while store.prune(100, most=5):
        store.maintain()
    assert add(store)[0].id == 31


def test_a_store_opens_again_on_a_disk_that_filled_while_it_was_open(path):
    with opened(path) as store:
        store.maintain()
        jobs = add(store)
        fill_disk(path.parent)
    with opened(path) as store:
        assert finish(store, store.unfinished_jobs())[0].id == jobs[0].id
