import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gangline.errors import GanglineError, UnavailableError
from gangline.framework.store.backup import back_up
from support.disks import fill_disk, small_disk
from support.installation import Site
from support.stores import add, opened, select
from support.waiting import until


@pytest.mark.production
def test_a_backup_of_a_busy_server_is_restored_and_served(site, tmp_path, monkeypatch):
    site.serve("--cpu-devices", 1).finish(["echo"], name="done")
    token = site.run("token", "create", "nobody").stdout.strip()
    monkeypatch.setenv("KEY", "hush")
    waiting = site.submit(["sh", "-c", "echo $KEY"], gpus=2, secret=["KEY"])
    monkeypatch.delenv("KEY")
    submitted, stop = [], threading.Event()

    def keep_submitting():
        while not stop.is_set():
            submitted.append(site.submit(["true"], gpus=64, env={"A": "x" * 20_000}))

    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(keep_submitting)
        try:
            last_before = until(lambda: len(submitted) > 50 and submitted[-1])
            assert "wrote" in site.run("backup", "copy.db").stdout
        finally:
            stop.set()
        submitting.result()
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600

    site.stop(kill=True)
    site.run("backup", "stopped.db")
    assert select(tmp_path / "stopped.db", "SELECT count(*) FROM jobs") == [(submitted[-1],)]

    with Site(tmp_path / "new") as new:
        new.home.mkdir()
        shutil.copy(tmp_path / "copy.db", new.home / "jobs.db")
        new.serve("--cpu-devices", 2).reach(waiting, "succeeded")
        assert new.output(waiting) == {0: "hush\n", 1: "hush\n"}
        assert new.api.status(last_before).state == "pending"
        assert "done" in new.run("list", "--name", "done", env={"GANGLINE_TOKEN": token}).stdout


def test_a_backup_replaces_an_earlier_one_and_nothing_else(store, path):
    folder = path.parent
    target = folder / os.fsdecode(b"it's a copy?\xff")
    for count in (1, 2):
        add(store)
        assert back_up(path, target) == target.stat().st_size
        assert select(target, "SELECT count(*) FROM jobs") == [(count,)]

    (folder / "link").symlink_to(path)
    (folder / "token").write_text("mine")
    (folder / "sub").mkdir()
    with opened(folder / "other.db") as other:
        add(other)
        before = sorted(folder.iterdir())
        for name, words in [
            *itertools.product(["jobs.db", "sub/../jobs.db-wal", "link"], ["the store itself"]),
            *itertools.product(["token", "sub"], ["exists and is not a backup"]),
            ("other.db", "may be in use"),
            ("absent/copy", "No such file or directory"),
        ]:
            with pytest.raises(GanglineError, match=words):
                back_up(path, folder / name)
        with pytest.raises(GanglineError, match="there is no store at"):
            back_up(folder / "sub/jobs.db", target)
        with pytest.raises(GanglineError, match="not a database"):
            back_up(folder / "token", target)
        assert sorted(folder.iterdir()) == before
    assert add(store)[0].id == 3


@pytest.mark.root
def test_a_backup_that_does_not_fit_leaves_the_earlier_one(store, path):
    with small_disk(path.parent / "disk", mib=8) as disk:
        back_up(path, disk / "copy")
        add(store)
        fill_disk(disk, leaving=8192)
        with pytest.raises(UnavailableError, match="disk is full"):
            back_up(path, disk / "copy")
        assert sorted(os.listdir(disk)) == ["copy", "filler"]
        assert select(disk / "copy", "SELECT count(*) FROM jobs") == [(0,)]


@pytest.mark.root
def test_a_backup_does_not_take_the_stores_own_room(path):
    with small_disk(path.parent, mib=8), opened(path):
        fill_disk(path.parent, leaving=1 << 20)
        with pytest.raises(UnavailableError, match="write it to another disk"):
            back_up(path, path.with_name("copy"))
