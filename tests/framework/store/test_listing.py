"""Listings are right, and their cost does not follow the length of the history."""

import itertools
import sqlite3
from functools import partial
from random import Random

import pytest

from gangline.framework.store.job_filter import JobFilter
from gangline.protocol.api_types import FINAL_STATES
from support.stores import add, finish, index_names, opened, reopen, shell_environment, submission


def test_a_listing_has_what_its_filter_admits_through_retries_and_pruning(store):
    random, jobs, found = Random(0), {}, 0
    users = ["ann", "bob", "cy"]

    def text(longest):
        return "".join(random.choices('aAn "*é%', k=random.randint(1, longest)))

    for turn in range(30):
        for _ in range(4):
            naming = random.choice([{"name": text(8)}, {"command": [text(8)]}])
            at = turn + random.uniform(1, 6)  # as if the clock stepped to and fro
            jobs |= {j.id: j for j in add(store, user=random.choice(users), at=at, **naming)}
        reopen(store, random.sample(list(jobs.values()), 2))
        for state in FINAL_STATES:
            finish(store, random.sample(list(jobs.values()), 3), state, at=turn)
        if random.random() < 0.7:
            index_names(store)
        store.prune(turn - 8)
        jobs = {job.id: jobs[job.id] for job in store.jobs(jobs)}
        for _ in range(60):
            choices = {
                "user": random.choice(users),
                "state": random.choice([*FINAL_STATES, "pending"]),
                "ids": range(random.randrange(60), random.randrange(120)),
                "searched_by": random.choice(users),
                "submitted_since": random.uniform(0, turn + 7),
            }
            wanted = JobFilter(
                name_contains=random.choice([None, "", "unnamed", text(1), text(2), text(4)]),
                **{key: value for key, value in choices.items() if random.random() < 0.35},
            )
            admitted = [job for job in jobs.values() if job.finished and wanted.admits(job)]
            assert store.finished_jobs(4, wanted) == admitted[::-1][:4], wanted
            found += bool(admitted)
    assert found > 500


def fill(store, count):
    """What is rare is among the oldest jobs. Only ann runs train.py, and only bob's jobs fail."""
    finish(store, add(store, user="rare", name="oldest", key="k"), "cancelled")
    finish(store, add(store, name="s{x}", sweep={"x": [1, 2, 3]}))
    kinds = itertools.cycle(
        [
            {"user": "ann", "command": ["train.py"], "upload_id": "0" * 64},
            {"user": "bob", "name": "eval", "inherited_env": {"A": "1"}},
        ]
    )
    added = store.add_jobs([submission(at=100 + n, **next(kinds)) for n in range(count)])
    finish(store, [job for job, _ in added if job.user == "ann"], "succeeded", at=20)
    finish(store, [job for job, _ in added if job.user == "bob"], "failed", at=20)
    finish(store, add(store, name="newest", at=10**6, upload_id="1" * 64), at=30)
    add(store, after=[1])
    index_names(store)


def calls(store, count):
    filters = {
        "user": [None, "bob", "rare", "absent"],
        "state": [None, "succeeded", "cancelled", "pending"],
        "ids": [None, range(2, 6), range(1, count // 2)],
        "name_contains": [None, "train", "eval", "oldest", "absent", "e", "q", "zq"],
        "searched_by": [None, "bob"],
        "submitted_since": [None, 1, 10**6, 10**7],
    }
    for values in itertools.product(*filters.values()):
        wanted = JobFilter(**dict(zip(filters, values, strict=True)))
        yield partial(store.finished_jobs, 5, wanted)
    yield from (
        partial(each, 4) for each in (store.job, store.spec, store.secrets, store.not_found)
    )
    yield from (partial(each, [1, 2, 10**9]) for each in (store.jobs, store.owners))
    yield from (store.unfinished_jobs, store.index_names, partial(store.job_submitted_with, "k"))
    yield partial(store.uploads_since, 25)
    yield lambda: list(store.jobs_ended_since(25))
    yield lambda: finish(store, add(store, inherited_env=shell_environment(), after=[3]), at=30)
    yield partial(store.prune, 0)
    yield partial(store.prune, 25, most=10)


@pytest.mark.production
def test_ten_times_the_history_takes_no_query_twice_the_steps(tmp_path, monkeypatch):
    steps, connections, connect = itertools.count(), [], sqlite3.connect

    def remembered(*arguments, **options):
        db = connect(*arguments, **options)
        if "check_same_thread" in options:
            connections.append(db)
        return db

    def measure(count):
        connections.clear()
        with opened(tmp_path / f"{count}.db") as store:
            fill(store, count)
            for db in connections:
                db.set_progress_handler(lambda: next(steps) < 0, 1)
            costs = []
            for call in calls(store, count):
                before = next(steps)
                call()
                costs.append((next(steps) - before, call))
            return costs

    monkeypatch.setattr(sqlite3, "connect", remembered)
    pairs = list(zip(measure(1000), measure(10_000), strict=True))
    assert sum(large for _, (large, _) in pairs) > 100 * len(pairs)
    assert [(small, *large) for (small, _), large in pairs if large[0] > 2 * small] == []
