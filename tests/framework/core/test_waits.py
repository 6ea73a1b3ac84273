"""Due dates, holds on a guess, the bound on a gang's wait, and the expected start."""

import math
from random import Random

import pytest

from gangline.framework.core.placement.fit import Placer
from gangline.framework.simulation.simulator import Scenario, simulate
from gangline.framework.simulation.trace import TracedJob
from support.core_harness import CoreHarness, host, killed, launched, placed

HOUR, DAY = 3600, 86400


def patient(hosts):
    """A cluster whose jobs, if they are left for a day, count as long."""
    return CoreHarness(hosts, hold_timeout_s=math.inf)


def gangs_wait_s(length_s, load, nodes=1, gpus=8, preemptible=False, limit_s=None, jobs=600):
    """Under a stream of one-GPU jobs that would keep `load` times the cluster busy."""
    gap_s = length_s / (8 * nodes * load)
    stream = [TracedJob(str(n), f"u{n % 3}", n * gap_s, length_s, 1, limit_s) for n in range(jobs)]
    gang = TracedJob("gang", "u9", 3.3 * length_s, length_s, gpus)
    runs = simulate([*stream, gang], Scenario(nodes=nodes, preemptible=preemptible))
    return min(run.start_s for run in runs if run.job is gang) - gang.submit_s


@pytest.mark.parametrize("terms", [{}, {"preemptible": True}, {"limit_s": HOUR}], ids=str)
@pytest.mark.parametrize("load", [1, 3])
@pytest.mark.parametrize("length_s", [60, 1200])
def test_where_jobs_last_minutes_a_gang_waits_only_for_those_that_run(length_s, load, terms):
    """volcano#748"""
    assert gangs_wait_s(length_s, load, nodes=2, gpus=16, jobs=300, **terms) <= length_s


@pytest.mark.parametrize("preemptible", [False, True])
@pytest.mark.parametrize("length_s", [4 * HOUR, 30 * HOUR])
def test_where_jobs_last_hours_a_gang_waits_until_it_is_overdue_at_most(length_s, preemptible):
    overdue_s = min(1, length_s / (7 * HOUR)) * 14 * DAY  # No job is older than its length.
    assert gangs_wait_s(length_s, 1, preemptible=preemptible) <= overdue_s + length_s


@pytest.mark.parametrize(("later_by_s", "goes_first"), [(3 * DAY, True), (5 * DAY, False)])
def test_a_small_job_overtakes_a_gang_only_within_its_head_start(later_by_s, goes_first):
    harness = patient({"a": 8, "old": 8})
    blocker, _ = harness.run(8), harness.run(8)
    gang = harness.submit(8)
    harness.now += later_by_s
    small = harness.submit(1)
    harness.end(blocker)
    harness.offer()
    assert launched(gang, small) == [small if goes_first else gang]


@pytest.mark.parametrize(("age_s", "first"), [(DAY, "1h"), (60, "7d")])
def test_a_shorter_time_limit_goes_first_only_where_jobs_are_long(age_s, first):
    harness = patient({"a": 1})
    blocker = harness.run()
    harness.now += age_s
    jobs = {limit: harness.submit(time_limit=limit) for limit in ("7d", "1h")}
    harness.end(blocker)
    harness.offer()
    assert launched(*jobs.values()) == [jobs[first]]


def test_a_gang_holds_the_host_that_will_be_free_soonest_and_not_the_emptiest():
    harness = patient({"emptier": 8, "sooner": 8})
    harness.run(1, require="host=emptier")
    harness.now += 5 * DAY
    harness.run(7, require="host=sooner", time_limit="2h")
    gang = harness.submit(8)
    harness.offer()
    assert harness.held == {"sooner": 1}
    assert harness.core.expected_start(gang) == (
        pytest.approx(harness.now + 1.4 * HOUR, abs=99),
        True,
    )


@pytest.mark.parametrize(
    ("late", "gang_terms", "lent"),
    [
        ({"time_limit": "1d"}, {}, True),
        ({"preemptible": True}, {}, True),
        ({}, {}, True),
        ({"time_limit": "365d"}, {}, False),
        ({"time_limit": "1d"}, {"priority": 1}, False),
    ],
)
def test_held_gpus_are_lent_on_a_guess(late, gang_terms, lent):
    harness = patient({"a": 2})
    harness.run(1)  # At six days, it is guessed to go on for six and a half more.
    gang = harness.submit(2, **gang_terms)
    harness.now += 6 * DAY
    job = harness.submit(1, **late)
    harness.offer()
    assert (launched(gang, job) == [job]) == lent


@pytest.mark.parametrize("offered", [True, False])
def test_a_job_takes_held_gpus_only_if_no_other_host_offers_room(offered):
    harness = patient({"a": 4, "b": 4})
    harness.run(1, require="host=b")
    harness.now += 5 * DAY
    harness.run(3, require="host=a", time_limit="1h")
    harness.submit(4, require="host=a")
    harness.offer()
    job = harness.submit(1, time_limit="10m")
    harness.offer("b") if offered else harness.wait(0.25)
    assert placed(job) == {"b" if offered else "a": 1}


def test_an_overdue_gang_goes_first_and_lends_nothing_on_a_guess():
    harness = patient({"a": 2})
    harness.run(1)
    gang = harness.submit(2)
    harness.now += 14 * DAY
    job = harness.submit(1, time_limit="1h")
    harness.offer()
    assert harness.refusals(job) == {"a": f"held for job {gang.id}"}


@pytest.mark.parametrize(("ran_s", "preempts"), [(HOUR, False), (2 * DAY, True)])
def test_a_preemptible_job_preempts_only_one_that_is_due_much_later(ran_s, preempts):
    harness = patient({"a": 1})
    running = harness.run(preemptible=True)
    harness.now += ran_s
    harness.submit(preemptible=True)
    assert killed(harness, [running]) == [running] * preempts


def test_the_first_jobs_have_an_expected_start_and_only_time_limits_make_it_sure():
    harness = patient({"a": 2})
    harness.run(2, time_limit="1h", grace=0)
    first, *later = (harness.submit(2, time_limit="1h") for _ in range(12))
    starts = [harness.core.expected_start(job) for job in later]
    assert harness.core.expected_start(first) == (harness.now + HOUR, False)
    assert [bool(start and start.is_guess) for start in starts] == [True] * 9 + [False] * 2
    assert sorted(starts[:9]) == starts[:9] != starts[:1] * 9
    assert harness.core.expected_start(harness.submit(64)) is None


def test_a_job_that_needs_less_is_found_behind_any_number_that_cannot_start():
    harness = CoreHarness({"a": host(4, memory_gib=64)})
    harness.run(1, time_limit="1h", memory_per_rank="32G")
    harness.submit(4)
    stuck = [
        *(harness.submit(time_limit=f"{n}m", memory_per_rank="1G") for n in range(70, 60, -1)),
        *(harness.submit(time_limit="50m", memory_per_rank=f"{n}G") for n in (99, 40, 33)),
    ]
    fits = harness.submit(time_limit="55m", memory_per_rank="2G")
    harness.offer()
    assert launched(*stuck, fits) == [fits]


def test_a_large_cluster_places_offers_that_come_close_together_in_one_pass():
    harness = CoreHarness({f"h{n}": 1 for n in range(200)})
    jobs = [harness.submit() for _ in range(3)]
    for name in ("h0", "h1", "h2"):
        harness.offer(name)
        harness.wait(0.005)
    assert launched(*jobs) == jobs[:1]
    harness.wait(0.01)
    assert launched(*jobs) == jobs


def test_a_pass_tries_few_of_the_jobs_that_all_differ(monkeypatch):
    harness, random, tried = CoreHarness({"a": 4}), Random(0), []
    harness.core.check_invariants = lambda: None
    harness.run(1, time_limit="1h")
    harness.submit(4)
    for _ in range(1000):
        limit, memory = f"{random.randrange(4000, 10**6)}s", f"{random.randrange(100, 9000)}M"
        harness.submit(time_limit=limit, memory_per_rank=memory)
    monkeypatch.setattr(Placer, "fit", lambda _, job, *__: tried.append(job))
    harness.offer()
    assert 0 < len(tried) < 5


def test_a_job_that_needs_less_preempts_from_behind_those_that_cannot():
    harness = CoreHarness({"small": host(1, memory_gib=8), "large": host(1, memory_gib=256)})
    harness.run(require="host=large")
    victim = harness.run(preemptible=True)
    for memory in ("100G", "100G", "1G"):
        harness.submit(memory_per_rank=memory)
    harness.wait(600)
    assert killed(harness, [victim]) == [victim]


def test_a_gang_that_is_sure_of_its_start_does_not_move_to_an_emptier_host():
    harness = patient({"a": 4, "b": 4})
    harness.run(3, require="host=a", time_limit="2h")
    ending, _ = (harness.run(2, require="host=b") for _ in range(2))
    gang = harness.submit(4, priority=1)
    harness.offer()
    harness.end(ending)
    harness.offer()
    assert (harness.held, "within 2h" in harness.why(gang)) == ({"a": 1}, True)
