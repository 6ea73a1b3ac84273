import math
import re

import pytest
from msgspec.structs import replace

from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.resources import Resources
from support.core_harness import CoreHarness, host, only, placed


@pytest.mark.parametrize(
    ("hosts", "job", "shares"),
    [
        ([8, 8], {"gpus": 8}, [8]),
        ([4, 4, 8], {"gpus": 8}, [8]),
        ([8, 8], {"gpus": 12}, [8, 4]),
        ([1, 2], {"gpus": 3}, [2, 1]),
        ([2, 2, 2, 8], {"gpus": 11}, [8, 2, 1]),
        ([8, 8], {"gpus": 4, "hosts": 2}, [2, 2]),
        ([8, 1], {"gpus": 6, "hosts": 2}, [5, 1]),
        ([8, 8], {"gpus": 12, "per_host": True}, [6, 6]),
        ([8, 8, 8], {"gpus": 4, "gpus_per_rank": 2, "per_host": True}, [2, 2]),
        ([3, 3], {"gpus": 4, "gpus_per_rank": 2}, [2, 2]),
        ([4, 4], {"gpus": 0, "hosts": 2}, [0, 0]),
        ([8, 8, 8], {"gpus": 6, "gpus_per_host": 2}, [2, 2, 2]),
        ([8, 2, 8], {"gpus": None, "hosts": 2, "gpus_per_host": 4}, [4, 4]),
        ([8, 8], {"gpus": 8, "gpus_per_host": 4, "gpus_per_rank": 2}, [4, 4]),
        ([8, 3, 8], {"gpus": "4-8", "gpus_per_host": 4, "per_host": True}, [4, 4]),
    ],
)
def test_shares(hosts, job, shares):
    harness = CoreHarness({f"h{n}": gpus for n, gpus in enumerate(hosts)})
    assert list(placed(harness.run(**job)).values()) == shares


def test_a_gang_waits_for_one_large_host_instead_of_splitting():
    harness = CoreHarness({"a": 8, "b": 8})
    small = [harness.run(4, hosts=2), harness.run(4, hosts=2)]
    gang = harness.submit(8)
    harness.offer()
    assert gang.state == "pending"
    for job in small:
        harness.end(job)
    harness.offer()
    assert list(placed(gang).values()) == [8]


def test_the_tightest_host_is_taken():
    harness = CoreHarness({"a": 8, "b": 8})
    first = harness.run(6)
    assert placed(harness.run(2)).keys() == placed(first).keys()


def test_offers_of_one_agent_are_pooled_into_one_accept():
    harness = CoreHarness({"a": 2})
    job = harness.submit(2)
    harness.offer("a", part=Resources(1, 500, 512))
    assert job.state == "pending"
    (launch,) = only(LaunchTasks, harness.offer("a"))
    assert len(launch.offer_ids) == 2


def test_jobs_that_fit_side_by_side_share_one_accept():
    harness = CoreHarness({"a": 4})
    for _ in range(4):
        harness.submit(1)
    (launch,) = only(LaunchTasks, harness.offer())
    ports = [port for each in launch.assignments for port in each.task.resources.ports]
    assert len(set(ports)) == len(ports) == 12


def test_ranks_get_their_gpus_share_of_all_but_room_for_one_job_with_no_gpu():
    harness = CoreHarness({"a": host(8, cpus=65.1, memory_gib=512)})
    assert [harness.run(2).attempt.tasks[0].resources.millicpus for _ in range(4)] == [15_900] * 4
    assert harness.run(0).state == "running"


def test_shares_shrink_so_that_every_free_gpu_stays_usable():
    harness = CoreHarness({"a": host(4, cpus=16)})
    harness.run(0, cpus_per_rank=10)
    assert all(harness.run(1).attempt.tasks[0].resources.millicpus >= 1000 for _ in range(4))


def test_stated_cpus_and_memory_are_exact():
    job = CoreHarness({"a": 8}).run(2, cpus_per_rank=0.5, memory_per_rank="3G")
    resources = job.attempt.tasks[0].resources
    assert (resources.millicpus, resources.memory_mib) == (1000, 6144)


def test_a_host_short_of_cpus_counts_as_smaller():
    harness = CoreHarness({"a": host(4, cpus=4), "b": host(4, cpus=4)})
    assert list(placed(harness.run(4)).values()) == [3, 1]


def test_a_gang_takes_as_many_ids_as_gpus():
    harness = CoreHarness({"a": host(4, ids=True)})
    first, second = (harness.run(2).attempt.tasks[0].resources.gpu_ids for _ in range(2))
    assert len(first) == len(second) == 2
    assert not first & second


def test_a_host_whose_gpu_is_held_without_its_id_is_avoided():
    harness = CoreHarness({"a": host(2, ids=True)})
    harness.free["a"] = replace(harness.free["a"], gpus=1)
    job = harness.submit(1)
    harness.offer()
    assert job.state == "pending"
    assert "without naming it" in harness.refusals(job)["a"]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (
            {"gpus": 9},
            "needs 9 GPUs; it cannot fit this cluster, which has room for only 8 GPUs",
        ),
        ({"gpus": 3, "hosts": 3}, "only 2 hosts could take a rank"),
        ({"gpus": 6, "hosts": 1}, "room for only 4 GPUs on 1 host"),
        ({"gpus": 5, "gpus_per_host": 5}, "as each host's share and its executor take 5 GPUs"),
        ({"gpus": 6, "gpus_per_host": 2}, "2 on each host; it cannot fit this cluster"),
        ({"require": "host=c"}, "no agent meets host=c"),
        ({"gpus": 8, "require": "host!=b"}, "room for only 4 GPUs"),
        ({"memory_per_rank": "1T"}, "the largest host (a) has 4 GPUs, 64 cpus and 256 GiB"),
    ],
)
def test_a_gang_that_could_never_fit_says_so_and_blocks_nobody(job, words):
    harness = CoreHarness({"a": 4, "b": 4})
    giant = harness.submit(**job)
    harness.offer()
    assert harness.held == {}
    assert words in harness.why(giant)
    assert harness.run(8).state == "running"
    assert giant.state == "pending"


def test_a_gang_that_was_too_large_starts_once_a_host_joins():
    harness = CoreHarness({"a": 4})
    gang = harness.submit(8)
    harness.totals["b"] = harness.free["b"] = host(4)
    harness.survey()
    harness.offer()
    assert placed(gang) == {"a": 4, "b": 4}


@pytest.mark.parametrize("shape", [{"hosts": 2}, {"gpus_per_host": 2}])
def test_a_gang_waits_for_an_even_split(shape):
    harness = CoreHarness({"a": 4, "b": 4})
    other = harness.run(3)
    gang = harness.submit(4, **shape)
    harness.offer()
    assert gang.state == "pending"
    harness.end(other)
    harness.offer()
    assert placed(gang) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("condition", "hosts"),
    [
        ("host=gpu-2", {"gpu-2.example"}),
        ("host=GPU-3.example", {"gpu-3.example"}),
        ("host!=gpu-1", {"gpu-2.example", "gpu-3.example"}),
        ("host!=gpu-1,gpu-2", {"gpu-3.example"}),
        ("host=gpu-1|gpu-3", {"gpu-1.example", "gpu-3.example"}),
    ],
)
def test_a_requirement_tells_alike_hosts_apart_by_name(condition, hosts):
    harness = CoreHarness({f"gpu-{n}.example": 2 for n in (1, 2, 3)})
    assert placed(harness.run(2 * len(hosts), require=condition)).keys() == hosts


def test_a_range_counts_down_by_whole_hosts():
    harness = CoreHarness({"a": 8, "b": 3, "c": 8})
    gang = harness.submit("4-16", gpus_per_host=4)
    harness.offer()
    harness.wait(1)
    assert placed(gang) == {"a": 4, "c": 4}


def test_an_offer_can_be_the_first_news_of_a_hosts_new_gpu():
    harness = CoreHarness({"a": 0, "b": 1})
    harness.run(1)
    job = harness.submit(1)
    harness.free["a"] = host(1)
    harness.offer()
    assert placed(job) == {"a": 1}


def test_a_gang_does_not_wait_for_an_even_split_on_a_host_that_is_leaving_for_good():
    harness = CoreHarness({"a": 8, "b": 2, "c": 4})
    offer = Offer("from c", HostInfo("c", "c"), host(4), maintenance=(0, math.inf))
    harness.offers[offer.id] = offer
    gang = harness.submit(8, hosts=2)
    harness.send(events.OffersReceived((offer,)))
    harness.offer("a", "b")
    assert placed(gang) == {"a": 6, "b": 2}


def test_why_names_a_gang_in_the_way_once_for_all_its_hosts():
    harness = CoreHarness({"a": 1, "b": 1})
    first, second = harness.run(2), harness.submit(2)
    harness.offer()
    assert re.search(f"waiting for job {first.id} on (a and b|b and a)", harness.why(second))
