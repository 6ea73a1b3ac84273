"""What the dashboard says of jobs and of usage, from records that the core made."""

from types import SimpleNamespace

import pytest

from gangline.framework.core.state.settings import Limits
from gangline.framework.services import accounting
from gangline.framework.services.job_search import waited_and_ran_s
from gangline.framework.services.job_views import silent_hosts
from gangline.framework.store.database import Record
from support.core_harness import CoreHarness, rank_failed
from support.stores import add, opened


def run_twice(harness):
    """It waits 10 s, runs 100 s and fails, waits 90 s, and has run 50 s more."""
    job = harness.submit(2, retries=1)
    harness.now += 10
    harness.offer()
    harness.start(job)
    harness.now += 100
    harness.end(job, "failed", failure=rank_failed(0))
    harness.now += 90
    harness.offer()
    harness.now += 50
    return job


def test_every_attempt_counts_as_running_and_the_rest_as_waiting():
    harness = CoreHarness({"a": 2})
    assert waited_and_ran_s(run_twice(harness), harness.now) == (100, 150)
    assert waited_and_ran_s(harness.submit(2), harness.now + 5) == (5, None)


def test_a_sweep_runs_from_its_first_launch():
    harness = CoreHarness({"a": 1})
    sweep = harness.submit(command=["{n}"], sweep={"n": "a,b"})
    harness.now += 10
    harness.offer()
    assert waited_and_ran_s(sweep, harness.now + 30) == (10, 30)


def test_usage_over_time_spreads_each_attempt_over_its_steps(tmp_path, monkeypatch):
    harness = CoreHarness({"a": 2})
    job = run_twice(harness)
    monkeypatch.setattr(accounting, "time", SimpleNamespace(time=lambda: harness.now))
    with opened(tmp_path / "db") as store:
        add(store)
        store.save_jobs([Record.of(job)])
        service = accounting.AccountingService(None, store, SimpleNamespace(reload=Limits))
        history = service.history(last_s=96 * 20)
    (user,), (team,) = history.users, history.teams
    assert user.mean_gpus == [0] * 84 + [2] * 5 + [0] * 4 + [1, 2, 2]
    assert (user.name, team.name, team.mean_gpus) == ("u1", None, user.mean_gpus)
    assert (user.gpu_hours, user.failed_gpu_hours) == pytest.approx((300 / 3600, 200 / 3600))


def test_the_ranks_of_a_host_that_cannot_be_reached_are_not_shown_as_running():
    harness = CoreHarness({"a": 1, "b": 1})
    job = harness.run(2)
    task = job.attempt.tasks[0]
    assert silent_hosts(job, harness.now) == {}
    harness.update(task, "unreachable")
    assert silent_hosts(job, harness.now) == {task.hostname: "unreachable"}
