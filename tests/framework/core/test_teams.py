from collections import Counter

import pytest

from gangline.framework.core.state.settings import Limits, Team
from gangline.framework.simulation.simulator import Scenario, simulate
from gangline.framework.simulation.trace import TracedJob
from support.core_harness import CoreHarness, killed, launched


def parts_of_a_busy_day(**teams):
    """Each user's part of 16 GPUs, while all of them have jobs waiting."""
    users = [user for team in teams.values() for user in team.members]
    trace = [TracedJob(f"{user}{n}", user, 0, 1500, 1) for user in users for n in range(300)]
    runs = simulate(trace, Scenario(nodes=2, limits=Limits(teams=teams)))
    started = Counter(run.job.user for run in runs if run.start_s < 20 * 1500)
    return {user: started[user] / started.total() for user in users}


def test_fair_share_is_between_teams_and_then_between_their_users():
    parts = parts_of_a_busy_day(
        large=Team(members=("a", "b", "c", "d")), small=Team(members=("e",))
    )
    assert parts == pytest.approx({**dict.fromkeys("abcd", 1 / 8), "e": 1 / 2}, abs=0.03)


def test_teams_share_by_their_weights():
    parts = parts_of_a_busy_day(x=Team(members=("a",), weight=3), y=Team(members=("b",)))
    assert parts == pytest.approx({"a": 3 / 4, "b": 1 / 4}, abs=0.03)


def test_a_new_member_of_a_busy_team_goes_before_its_others_but_not_before_another_team():
    harness = CoreHarness({"a": 1}).set_teams(busy=Team(members=("old", "new")))
    harness.run(user="other")
    harness.wait(60)
    harness.end(harness.jobs[1])
    running = harness.run(user="old")
    jobs = [harness.submit(user=user) for user in ("old", "new", "other")]
    harness.wait(600)
    order = []
    for _ in jobs:
        harness.end(running)
        harness.offer()
        (running,) = (job for job in jobs if job.state == "starting")
        order.append(running.user)
    assert order == ["other", "new", "old"]


@pytest.fixture
def harness():
    teams = {
        "vision": Team(members=("ann", "bob"), gpus=2),
        "speech": Team(members=("cy",), gpus=2),
    }
    return CoreHarness({"a": 4}).set_teams(**teams)


def test_a_teams_limit_counts_all_its_members_and_holds_nothing(harness):
    first, over = harness.run(2, user="ann"), harness.submit(1, user="bob")
    assert harness.run(1, user="cy").state == "running"
    assert harness.held == {}
    assert "team vision may use only 2 at a time" in harness.why(over)
    harness.end(first)
    harness.offer()
    assert over.state == "starting"


def test_preemptible_jobs_borrow_idle_gpus_and_give_back_only_those(harness):
    own = [harness.run(user="ann", preemptible=True) for _ in range(2)]
    borrowed = [harness.run(user="ann", preemptible=True, priority=9) for _ in range(2)]
    harness.wait(300)
    owner = harness.submit(2, user="cy", preemptible=True)
    assert killed(harness, own + borrowed) == borrowed
    for job in borrowed:
        harness.end(job, "killed")
    harness.offer()
    assert launched(owner, *borrowed) == [owner]
    assert "past its limit, so it waits for idle GPUs" in harness.why(borrowed[0])


def test_a_borrower_goes_last_and_neither_holds_nor_preempts(harness):
    harness.run(2, user="ann")
    other = harness.run(1, user="cy", preemptible=True)
    harness.wait(600)
    borrower = harness.submit(2, user="bob", preemptible=True, priority=9)
    harness.offer()
    assert (harness.held, killed(harness, [other])) == ({}, [])
    within_limit = harness.submit(1, user="cy")
    harness.cancel(other)
    harness.end(other, "killed")
    harness.offer()
    assert launched(borrower, within_limit) == [within_limit]


def test_a_teams_own_borrowers_do_not_use_up_its_limit(harness):
    borrower = harness.run(4, user="ann", preemptible=True)
    harness.wait(300)
    harness.submit(2, user="bob")
    assert killed(harness, [borrower]) == [borrower]


def test_teams_can_change_under_running_jobs_and_outlast_a_restart(harness):
    running, waiting = harness.run(2, user="ann"), harness.submit(2, user="bob")
    harness.restart()
    harness.reconnect()
    harness.offer()
    assert harness.jobs[waiting.id].state == "pending"
    harness.set_teams(vision=Team(members=("bob",), gpus=2))
    harness.offer()
    assert harness.jobs[waiting.id].state == "starting"
    assert harness.jobs[running.id].attempt.team == "vision"


def test_a_range_that_has_preempted_stays_within_its_teams_limit(harness):
    victim = harness.run(4, preemptible=True, priority=-1)
    harness.wait(300)
    job = harness.submit("1-4", user="ann", preemptible=True)
    harness.end(victim, "killed")
    harness.offer()
    assert job.attempt.gpus == 2


@pytest.mark.parametrize(("gpus", "borrows"), [("0-4", False), ("1-4", False), ("3-4", True)])
def test_a_range_is_judged_a_borrower_by_its_smallest_size(gpus, borrows):
    harness = CoreHarness({"a": 4}).set_teams(x=Team(members=("u1",), gpus=2))
    harness.run(4, user="u2")
    job = harness.submit(gpus, preemptible=True)
    harness.offer()
    assert ("team x" in harness.why(job)) == borrows
