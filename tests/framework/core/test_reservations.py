import pytest

from gangline.framework.core import events
from gangline.framework.core.state.hosts import HostInfo
from gangline.framework.core.state.settings import Team
from gangline.protocol.api_types import Cordon
from support.core_harness import CoreHarness, host, killed, launched, placed

HOUR = 3600


def cluster(**hosts):
    return CoreHarness(hosts).set_teams(vision=Team(members=("ann",)), speech=Team(members=("cy",)))


def reserved_hosts(harness):
    return [each.hosts for each in harness.core.reservations()]


@pytest.mark.parametrize(
    ("in_s", "terms", "runs"),
    [
        (HOUR, {}, False),
        (HOUR, {"time_limit": "59m"}, True),
        (HOUR, {"time_limit": "59m", "grace": "2m"}, False),
        (HOUR, {"preemptible": True}, True),
        (HOUR, {"user": "ann"}, True),
        (0, {"time_limit": "1m"}, False),
        (0, {"priority": 9}, False),
        (0, {"preemptible": True}, True),
    ],
)
def test_others_use_reserved_gpus_only_if_gone_in_time_or_preemptible(in_s, terms, runs):
    harness = cluster(a=2)
    key = harness.reserve(2, "vision", in_s)
    job = harness.submit(1, **terms)
    harness.offer()
    assert bool(launched(job)) == runs
    if not runs:
        assert f"reservation {key} keeps 2 GPUs for team vision" in harness.why(job)
        assert harness.refusals(job)["a"].startswith(f"reservation {key}")
        assert harness.held == {}


@pytest.mark.parametrize("in_s", [0, HOUR])
def test_the_teams_job_is_found_behind_others_of_the_same_shape(in_s):
    harness = cluster(a=2)
    harness.reserve(2, "vision", in_s)
    jobs = [harness.submit(2, user=user) for user in ("u1", "u2", "ann")]
    harness.offer()
    assert launched(*jobs) == jobs[-1:]


def test_the_team_uses_its_reserved_hosts_first_and_may_take_more():
    harness = cluster(a=4, b=4, c=4)
    harness.run(1, require="host=a")
    harness.reserve(4, "vision")
    (hosts,) = reserved_hosts(harness)
    assert placed(harness.run(2, user="ann")).keys() == hosts.keys()
    assert harness.run(4, user="ann").state == "running"


def test_at_its_start_the_team_preempts_whatever_the_priority_or_age():
    harness = cluster(a=2, b=2)
    harness.reserve(2, "vision", in_s=60)
    guests = [harness.run(2, preemptible=True, priority=9) for _ in range(2)]
    first, second = (harness.submit(2, user="ann", preemptible=True) for _ in range(2))
    harness.wait(59)
    assert killed(harness, guests) == []
    harness.wait(1)
    (victim,) = killed(harness, guests)
    harness.end(victim, "killed")
    harness.offer()
    assert [placed(job) for job in launched(first, second, victim)] == reserved_hosts(harness)
    harness.start(first)
    harness.wait(600)
    assert (killed(harness, guests), killed(harness, [first])) == ([victim], [])


def test_two_teams_share_a_host_and_the_rest_is_anyones():
    harness = cluster(a=8)
    harness.reserve(4, "vision")
    harness.reserve(2, "speech")
    assert harness.run(2).state == "running"
    more = [harness.submit(1), harness.submit(3, user="cy"), harness.submit(0, cpus_per_rank=30)]
    harness.offer()
    assert launched(*more) == []
    assert [harness.run(n, user=user).state for n, user in ((2, "cy"), (4, "ann"))] == [
        "running"
    ] * 2
    assert [each.jobs_in_the_way for each in harness.core.reservations()] == [(), ()]


def test_it_takes_whole_hosts_and_moves_to_one_that_is_clear_sooner():
    harness = cluster(a=4, b=4, c=4)
    on = {
        name: harness.run(n, require=f"host={name}") for name, n in {"a": 1, "b": 2, "c": 3}.items()
    }
    harness.reserve(4, "vision", in_s=HOUR)
    (view,) = harness.core.reservations()
    assert (view.hosts, view.jobs_in_the_way) == ({"a": 4}, (on["a"].id,))
    waiting = harness.submit(4)
    harness.end(on["c"])
    harness.offer()
    (view,) = harness.core.reservations()
    assert (view.hosts, view.jobs_in_the_way, launched(waiting)) == ({"c": 4}, (), [])


def test_it_moves_off_a_host_that_is_cordoned_or_lost():
    harness = cluster(a=2, b=2, c=2)
    harness.reserve(3, "vision")
    assert reserved_hosts(harness) == [{"a": 2, "b": 1}]
    harness.send(events.CordonChanged(Cordon(host="a")))
    assert reserved_hosts(harness) == [{"b": 2, "c": 1}]
    harness.lose_host("b")
    assert reserved_hosts(harness) == [{"c": 2}]


@pytest.mark.parametrize("how", ["ends", "is cancelled", "ends by a step of the clock"])
def test_it_outlasts_a_restart_and_frees_its_gpus_when_it(how):
    harness = cluster(a=2)
    key = harness.reserve(2, "vision", for_s=HOUR)
    harness.submit(2)
    harness.restart()
    harness.reconnect()
    harness.offer()
    assert harness.jobs[1].state == "pending"
    if how == "is cancelled":
        harness.cancel_reservation(key)
    else:
        harness.wait(HOUR) if how == "ends" else harness.step_clock(HOUR)
    harness.offer()
    assert (harness.jobs[1].state, harness.core.reservations()) == ("starting", [])


def test_a_gang_larger_than_its_reservation_is_found_behind_an_outsiders():
    harness = cluster(a=4, b=4)
    harness.reserve(4, "vision")
    jobs = [harness.submit(8, user=user) for user in ("u1", "ann")]
    harness.offer()
    assert launched(*jobs) == jobs[1:]


def test_the_teams_small_jobs_do_not_starve_its_gang():
    harness = cluster(a=2)
    harness.reserve(2, "vision")
    running = [harness.run(user="ann") for _ in range(2)]
    gang, later = harness.submit(2, user="ann"), harness.submit(user="ann")
    for job in running:
        harness.end(job)
        harness.offer()
    assert launched(gang, later) == [gang]


def test_a_range_is_not_cut_down_to_the_reservation():
    harness = cluster(a=8)
    harness.reserve(2, "vision")
    assert harness.run("2-8", user="ann").attempt.gpus == 8


@pytest.mark.parametrize(("gpus", "shielded"), [(2, True), (4, False)])
def test_only_what_is_within_the_reservation_is_safe_from_preemption(gpus, shielded):
    harness = cluster(a=4)
    harness.reserve(2, "vision")
    own = harness.run(gpus, user="ann", preemptible=True)
    harness.wait(600)
    harness.submit(3, priority=9, preemptible=True)
    assert killed(harness, [own]) == [own] * (not shielded)


def test_a_team_preempts_an_outsider_and_not_another_team_on_its_own_reservation():
    harness = cluster(a=8)
    harness.reserve(2, "vision")
    harness.reserve(2, "speech")
    jobs = [harness.run(6, preemptible=True), harness.run(2, user="ann", preemptible=True)]
    harness.submit(2, user="cy")
    assert killed(harness, jobs) == jobs[:1]


def test_reserved_hosts_are_shown_by_name_in_whichever_order_they_registered():
    harness = cluster()
    infos = (HostInfo("S0", "gpu-2", total=host(1)), HostInfo("S1", "gpu-1", total=host(1)))
    harness.send(events.HostsSurveyed(infos))
    harness.reserve(2, "vision")
    assert [list(hosts) for hosts in reserved_hosts(harness)] == [["gpu-1", "gpu-2"]]


def test_the_time_limit_that_why_advises_leaves_room_for_the_grace():
    harness = cluster(a=2)
    harness.reserve(2, "vision", HOUR)
    job = harness.submit(1, time_limit="55m", grace="10m")
    harness.offer()
    assert harness.why(job).endswith("this job needs --preemptible or a --time-limit under 50m")
