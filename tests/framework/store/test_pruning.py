import time

import pytest

from gangline.errors import NotFoundError
from support.stores import (
    add,
    finish,
    index_names,
    opened,
    reopen,
    select,
    shell_environment,
    submission,
)
from support.waiting import until

SWEEP = {"command": ["echo", "{x}"], "sweep": {"x": list("abcde")}}


def prune_all(store, before=100):
    return sum(iter(lambda: store.prune(before), 0))


def ids(store):
    return [job.id for job in store.jobs(range(100))]


def test_only_jobs_that_ended_before_the_time_go_and_no_id_is_reused(store):
    add(store)
    finish(store, add(store), at=100)
    finish(store, add(store, command=["gone"], key="k"), at=99)
    assert (prune_all(store), ids(store)) == (1, [1, 2])
    assert add(store, key="k")[0].id == 4
    with pytest.raises(NotFoundError, match="job 3 was pruned"):
        store.spec(3)
    assert [str(store.not_found(n)) for n in (0, 5)] == ["there is no job 0", "there is no job 5"]


def test_a_sweep_that_is_stored_has_all_its_members_and_each_member_its_spec(store, path):
    sweep, *members = add(store, **SWEEP, inherited_env=shell_environment())
    finish(store, members, at=10)
    assert prune_all(store) == 0
    finish(store, [sweep], at=100)
    assert prune_all(store) == 0
    batches = []
    while count := store.prune(101, most=2):
        batches.append(count)
        assert store.job(sweep.id) is None
        for key in ids(store):
            spec = store.spec(key)
            assert (spec.command[1], spec.inherited_env) == ("abcde"[key - 2], shell_environment())
    assert batches == [1, 2, 2, 1]
    assert select(path, "SELECT job FROM specs UNION SELECT id FROM environments") == []


def test_a_job_that_an_unfinished_job_comes_after_is_kept(store, path):
    (plain,), (_, member, *_) = finish(store, add(store)), finish(store, add(store, **SWEEP))
    waiting = add(store, after=[plain.id, member.id])
    assert prune_all(store) == 0
    reopen(store, finish(store, waiting, "failed"))
    assert prune_all(store) == 0
    finish(store, waiting, at=200)
    assert (prune_all(store), ids(store)) == (7, [8])
    assert (prune_all(store, 300), select(path, "SELECT * FROM dependencies")) == (1, [])


def test_a_job_that_a_request_relies_on_is_kept_with_its_sweep(store):
    finish(store, add(store) + add(store, **SWEEP))
    with store.keeping([4]):
        with store.keeping([4, 1]):
            assert prune_all(store) == 0
        assert prune_all(store) == 1
    assert prune_all(store) == 6


@pytest.mark.production
def test_freed_room_is_used_again(store, path):
    def pages_after(turns):
        for turn in turns:
            fields = [{"name": f"run-{turn}-{n}", "env": {"A": "x" * 999}} for n in range(100)]
            finish(store, [job for job, _ in store.add_jobs([submission(**f) for f in fields])])
            index_names(store)
            assert prune_all(store) == 100
        return select(path, "PRAGMA page_count")[0][0]

    assert 1.5 * pages_after(range(8)) > pages_after(range(8, 40))


@pytest.mark.production
def test_a_server_prunes_only_with_keep_jobs(site):
    site.home.mkdir()
    with opened(site.home / "jobs.db") as store:
        finish(store, add(store, **SWEEP), "failed")
        finish(store, add(store), at=time.time())
    site.serve("--cpu-devices", 1).finish(["echo"])
    assert len(site.api.jobs().jobs) == 8
    site.stop()

    site.serve("--cpu-devices", 1, "--keep-jobs", "30d")
    until(lambda: [job.id for job in site.api.jobs().jobs] == [7, 8])
    assert "job 2 was pruned" in site.run("status", 2, code=1).stderr
    assert "there is no job 9" in site.run("status", 9, code=1).stderr
