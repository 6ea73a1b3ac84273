from gangline.framework.core.actions import DeclineOffers, Revive, Suppress
from gangline.framework.core.state.resources import Resources
from support.core_harness import Bench, only, placed


def test_a_gang_holds_one_host_while_it_waits_for_another():
    bench = Bench({"gpu-1": 2, "gpu-2": 2})
    short = bench.run(2)
    gang = bench.submit(4)
    bench.offer()
    assert bench.held == {"gpu-2": 2}
    assert bench.why(gang) == "needs 4 GPUs; holding 2 on gpu-2, waiting for job 1 on gpu-1"
    bench.end(short)
    bench.offer()
    assert placed(gang) == {"gpu-1": 2, "gpu-2": 2}


def test_a_later_job_may_not_take_what_is_held():
    bench = Bench({"a": 4})
    bench.run(1)
    bench.submit(4)
    late = bench.submit(1)
    bench.offer()
    assert late.state == "pending"
    assert bench.core.why.refusals(late) == {"a": "held for job 2"}


def test_a_later_job_uses_what_the_first_cannot():
    bench = Bench({"big": 8, "small": 2})
    bench.run(3)
    gang, late, cpu_only = bench.submit(8), bench.submit(2), bench.submit(0)
    bench.offer()
    assert (gang.state, placed(late), cpu_only.state) == ("pending", {"small": 2}, "starting")


def test_a_later_job_uses_the_surplus_of_a_held_host():
    bench = Bench({"a": 4, "b": 4})
    bench.run(4)
    bench.submit(2, hosts=2)
    fits, does_not = bench.submit(3), bench.submit(1)
    bench.offer()
    bench.offer()
    assert (fits.state, does_not.state) == ("starting", "pending")


def test_gangs_that_want_different_hosts_hold_side_by_side():
    bench = Bench({"a": 4, "b": 4})
    bench.run(2, hosts=2)
    bench.submit(4)
    bench.submit(4)
    bench.offer()
    assert bench.held == {"a": 3, "b": 3}


def test_a_gang_prefers_a_host_that_our_own_jobs_will_free():
    """Another framework may sit on its GPU for ever."""
    bench = Bench({"theirs": 4, "ours": 4})
    bench.free["theirs"] -= Resources(gpus=1)
    bench.submit(4, hosts=1)
    bench.offer()
    bench.end(bench.start(bench.jobs[1]))
    bench.submit(3)
    bench.offer("ours")
    bench.submit(4)
    bench.offer()
    assert bench.held == {"ours": 1}


def test_holding_is_bounded_and_the_gang_keeps_its_place():
    bench = Bench({"a": 2}, hold_timeout_s=60)
    bench.free["a"] -= Resources(gpus=1)
    gang, late = bench.submit(2), bench.submit(1)
    bench.offer()
    assert not only(DeclineOffers, bench.wait(59))
    assert only(DeclineOffers, bench.wait(2))
    assert "leaves its offers to other frameworks" in bench.why(gang)
    bench.offer()
    assert (bench.held, late.state) == ({}, "pending")
    assert only(Revive, bench.wait(15))
    bench.offer()
    assert bench.held == {"a": 1}


def test_progress_renews_a_hold():
    bench = Bench({"a": 3}, hold_timeout_s=60)
    first, _ = bench.run(1), bench.run(1)
    bench.submit(3)
    bench.offer()
    bench.wait(50)
    bench.end(first)
    bench.offer()
    bench.wait(50)
    assert bench.held == {"a": 2}


def test_with_unknown_totals_fragments_are_held_until_they_add_up():
    bench = Bench({"a": 2}, surveyed=False)
    gang = bench.submit(2)
    bench.offer("a", part=Resources(1, 4000, 4096, ((31000, 31009),)))
    assert bench.held == {"a": 1}
    bench.offer()
    assert placed(gang) == {"a": 2}


def test_with_unknown_totals_a_giant_blocks_others_only_until_its_timeout():
    bench = Bench({"a": 2}, surveyed=False, hold_timeout_s=60)
    bench.submit(64)
    late = bench.submit(1)
    bench.offer()
    assert late.state == "pending"
    bench.wait(61)
    assert late.state == "starting"


def test_with_nothing_waiting_everything_is_declined_and_offers_are_suppressed():
    bench = Bench({"a": 2})
    bench.run(1)
    gang = bench.submit(2)
    bench.offer()
    bench.wait(1)
    assert [type(action) for action in bench.cancel(gang)] == [DeclineOffers, Suppress]
    assert bench.held == {}


def test_revives_are_coalesced_and_the_last_is_not_lost():
    bench = Bench({"a": 8})
    jobs = [bench.run(1) for _ in range(8)]
    bench.submit(8)
    bench.wait(1)
    assert len(only(Revive, [action for job in jobs for action in bench.end(job)])) == 1
    assert len(only(Revive, bench.wait(1))) == 1


def test_a_rescinded_offer_is_never_used():
    bench = Bench({"a": 1, "b": 1})
    gang = bench.submit(2)
    bench.offer("a")
    bench.rescind(*bench.offers)
    bench.offer("b")
    assert gang.state == "pending"
    bench.offer("a")
    assert gang.state == "starting"
