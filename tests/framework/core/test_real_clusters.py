"""Clusters with several vendors, hidden reservations and faulty drivers."""

from dataclasses import replace

import pytest

from gangline.discovery import Device, Inventory
from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks
from gangline.framework.core.state.hosts import HostInfo
from support.core_harness import CoreHarness, host, only, placed


def gpus(**counts):
    vendors = [vendor for vendor, count in counts.items() for _ in range(count)]
    return Inventory(
        tuple(Device(id=f"{v}{n}", name=v, vendor=v, type="gpu") for n, v in enumerate(vendors))
    )


@pytest.fixture
def two_vendors():
    harness = CoreHarness({"mixed": 2, "amd": 1, "nvidia": 2})
    inventories = {"mixed": gpus(NVIDIA=1, AMD=1), "amd": gpus(AMD=1), "nvidia": gpus(NVIDIA=2)}
    for name, inventory in inventories.items():
        harness.send(events.InventoryKnown(name, inventory))
    return harness


def vendors(job):
    return sorted(key[:-1] for task in job.attempt.tasks for key in task.device_ids)


def test_each_gang_gets_one_vendors_gpus(two_vendors):
    job = two_vendors.submit("2-5")
    two_vendors.offer()
    two_vendors.wait(1)
    assert vendors(job) == ["NVIDIA"] * 3
    assert vendors(two_vendors.run(2)) == ["AMD"] * 2


def test_vendors_are_mixed_only_on_request(two_vendors):
    job = two_vendors.submit(4)
    two_vendors.offer()
    assert "--mix-vendors" in two_vendors.why(job)
    assert "room for only 5 GPUs" in two_vendors.why(two_vendors.submit(6))
    assert set(vendors(two_vendors.run(4, mix_vendors=True))) == {"AMD", "NVIDIA"}


def test_a_gang_holds_hosts_of_one_vendor(two_vendors):
    blocker = two_vendors.run(1, require=["host=nvidia"])
    job = two_vendors.submit(3)
    two_vendors.offer()
    assert two_vendors.held.keys() == {"mixed", "nvidia"}
    two_vendors.end(blocker)
    two_vendors.offer()
    assert vendors(job) == ["NVIDIA"] * 3


def test_reservations_that_the_master_hides_are_learnt_from_offers():
    harness = CoreHarness({"a": 4})

    def survey(listed_gpus):
        harness.send(events.HostsSurveyed((HostInfo("a", "a", total=host(listed_gpus)),)))

    survey(0)
    first = harness.run(2)
    survey(0)
    job = harness.submit(4)
    assert "waiting for job 1" in harness.why(job)
    harness.restart()
    survey(0)
    for event in (events.Connected(), events.Reconciled()):
        harness.send(event)
    harness.offer()
    job = harness.jobs[job.id]
    assert "waiting for job 1" in harness.why(job)
    harness.end(first)
    harness.offer()
    assert placed(job) == {"a": 4}

    harness.end(job)
    survey(1)  # The admin has changed the agent.
    assert "room for only 1 GPU" in harness.why(harness.submit(4))


def test_a_faulty_probe_is_retried_ever_later_and_with_more_time_and_a_good_one_hourly():
    harness = CoreHarness({"a": 1}, probe_hosts=True)

    def probe(after_s, inventory):
        if after_s:
            harness.wait(after_s - 1)
            assert not only(LaunchTasks, harness.offer())
            harness.wait(1)
        (assignment,) = only(LaunchTasks, harness.offer())[0].assignments
        assert (assignment.task.resources.millicpus, assignment.task.resources.memory_mib) == (
            1000, 1024,
        )  # fmt: skip
        harness.update(assignment.task, "finished", inventory=inventory)
        return assignment.timeout_factor

    good = gpus(NVIDIA=1)
    slow = replace(good, complete=False)
    steps = [(0, Inventory()), (5, slow), (10, slow), (20, slow), (40, good), (3600, good)]
    assert [probe(*step) for step in steps] == [1, 2, 3, 4, 4, 1]


def test_jobs_of_one_shape_keep_reusing_an_executor_and_smaller_ones_do_not():
    harness = CoreHarness({"a": 2}, executor_idle_s=30)

    def executor(**fields):
        harness.end(job := harness.run(**fields))
        return job.attempt.tasks[0].executor_id

    first = executor(gpus=2)
    assert executor(gpus=2, user="u2") != first
    assert executor(gpus=1) != first
    assert executor(gpus=2) == first


def test_an_integrated_gpu_does_not_keep_jobs_off_an_isolated_host():
    harness = CoreHarness({"a": 2})
    uhd = Device(id="uhd", name="UHD", vendor="Intel", type="gpu", only_on_request=True)
    inventory = Inventory((*gpus(NVIDIA=2).devices, uhd))
    harness.send(events.InventoryKnown("a", inventory, isolated=True))
    assert "cannot fit" in harness.why(harness.submit(require=["model~UHD"]))
    assert placed(harness.run(2)) == {"a": 2}


def test_a_host_that_shrinks_before_its_offer_is_rescinded_does_not_stay_large():
    harness = CoreHarness({"a": 4, "b": 4})
    harness.submit(8)
    harness.offer("a")
    harness.totals["a"] = host(2)
    harness.survey()
    harness.rescind("offer-1")
    harness.survey()
    assert harness.core.gpu_counts()[0] == 6


def test_an_offer_that_overtakes_its_tasks_end_does_not_double_a_hidden_host_for_good():
    harness = CoreHarness({"a": 4})
    harness.send(events.HostsSurveyed((HostInfo("a", "a", total=host(0)),)))
    job = harness.run(4)
    harness.offer("a", part=host(4))
    harness.end(job)
    harness.offer("a", part=host(4))
    assert harness.core.gpu_counts()[0] == 4


def test_many_users_idle_executors_do_not_shrink_the_next_jobs():
    harness = CoreHarness({"a": 1}, executor_idle_s=30)
    memory = set()
    for user in range(12):
        harness.end(job := harness.run(user=f"u{user}"))
        memory.add(job.attempt.tasks[0].resources.memory_mib)
    assert len(memory) == 1
