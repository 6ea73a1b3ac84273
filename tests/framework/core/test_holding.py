from gangline.framework.core.actions import DeclineOffers, Revive, Suppress
from gangline.framework.core.state.resources import Resources
from support.core_harness import CoreHarness, only, placed


def test_a_gang_holds_one_host_while_it_waits_for_another():
    harness = CoreHarness({"gpu-1": 2, "gpu-2": 2})
    short = harness.run(2)
    gang = harness.submit(4)
    harness.offer()
    assert harness.held == {"gpu-2": 2}
    assert harness.why(gang) == "needs 4 GPUs; holding 2 on gpu-2, waiting for job 1 on gpu-1"
    harness.end(short)
    harness.offer()
    assert placed(gang) == {"gpu-1": 2, "gpu-2": 2}


def test_a_later_job_may_not_take_what_is_held():
    harness = CoreHarness({"a": 4})
    harness.run(1)
    harness.submit(4)
    late = harness.submit(1)
    harness.offer()
    assert late.state == "pending"
    assert harness.refusals(late) == {"a": "held for job 2"}


def test_a_later_job_uses_what_the_first_cannot():
    harness = CoreHarness({"big": 8, "small": 2})
    harness.run(3)
    gang, late, cpu_only = harness.submit(8), harness.submit(2), harness.submit(0)
    harness.offer()
    assert (gang.state, placed(late), cpu_only.state) == ("pending", {"small": 2}, "starting")


def test_a_later_job_uses_the_surplus_of_a_held_host():
    harness = CoreHarness({"a": 4, "b": 4})
    harness.run(4)
    harness.submit(2, hosts=2)
    fits, does_not = harness.submit(3), harness.submit(1)
    harness.offer()
    harness.offer()
    assert (fits.state, does_not.state) == ("starting", "pending")


def test_gangs_that_want_different_hosts_hold_side_by_side():
    harness = CoreHarness({"a": 4, "b": 4})
    harness.run(2, hosts=2)
    harness.submit(4)
    harness.submit(4)
    harness.offer()
    assert harness.held == {"a": 3, "b": 3}


def test_a_gang_prefers_a_host_that_our_own_jobs_will_free():
    """Another framework may sit on its GPU for ever."""
    harness = CoreHarness({"theirs": 4, "ours": 4})
    harness.free["theirs"] -= Resources(gpus=1)
    harness.submit(4, hosts=1)
    harness.offer()
    harness.end(harness.start(harness.jobs[1]))
    harness.submit(3)
    harness.offer("ours")
    harness.submit(4)
    harness.offer()
    assert harness.held == {"ours": 1}


def test_holding_is_bounded_and_the_gang_keeps_its_place():
    harness = CoreHarness({"a": 2}, hold_timeout_s=60)
    harness.free["a"] -= Resources(gpus=1)
    gang, late = harness.submit(2), harness.submit(1)
    harness.offer()
    assert not only(DeclineOffers, harness.wait(59))
    assert only(DeclineOffers, harness.wait(2))
    assert "leaves its offers to other frameworks" in harness.why(gang)
    harness.offer()
    assert (harness.held, late.state) == ({}, "pending")
    assert only(Revive, harness.wait(15))
    harness.offer()
    assert harness.held == {"a": 1}


def test_progress_renews_a_hold():
    harness = CoreHarness({"a": 3}, hold_timeout_s=60)
    first, _ = harness.run(1), harness.run(1)
    harness.submit(3)
    harness.offer()
    harness.wait(50)
    harness.end(first)
    harness.offer()
    harness.wait(50)
    assert harness.held == {"a": 2}


def test_with_unknown_totals_fragments_are_held_until_they_add_up():
    harness = CoreHarness({"a": 2}, surveyed=False)
    gang = harness.submit(2)
    harness.offer("a", part=Resources(1, 4000, 4096, ((31000, 31009),)))
    assert harness.held == {"a": 1}
    harness.offer()
    assert placed(gang) == {"a": 2}


def test_with_unknown_totals_a_giant_blocks_others_only_until_its_timeout():
    harness = CoreHarness({"a": 2}, surveyed=False, hold_timeout_s=60)
    harness.submit(64)
    late = harness.submit(1)
    harness.offer()
    assert late.state == "pending"
    harness.wait(61)
    assert late.state == "starting"


def test_with_nothing_waiting_everything_is_declined_and_offers_are_suppressed():
    harness = CoreHarness({"a": 2})
    harness.run(1)
    gang = harness.submit(2)
    harness.offer()
    harness.wait(1)
    assert [type(action) for action in harness.cancel(gang)] == [DeclineOffers, Suppress]
    assert harness.held == {}


def test_revives_are_coalesced_and_the_last_is_not_lost():
    harness = CoreHarness({"a": 8})
    jobs = [harness.run(1) for _ in range(8)]
    harness.submit(8)
    harness.wait(1)
    assert len(only(Revive, [action for job in jobs for action in harness.end(job)])) == 1
    assert len(only(Revive, harness.wait(1))) == 1


def test_a_rescinded_offer_is_never_used():
    harness = CoreHarness({"a": 1, "b": 1})
    gang = harness.submit(2)
    harness.offer("a")
    harness.rescind(*harness.offers)
    harness.offer("b")
    assert gang.state == "pending"
    harness.offer("a")
    assert gang.state == "starting"
