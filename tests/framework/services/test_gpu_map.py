"""The map tells the truth about GPUs that are out of service, and about hosts that have gone."""

from gangline.discovery import Device, Inventory
from gangline.framework.core import events
from gangline.framework.core.state.hosts import HostInfo
from gangline.framework.services.gpu_map import Cell, draw
from gangline.protocol.api_types import Cordon
from support.core_harness import CoreHarness, host


def drawn(harness):
    return {each.name: each.gpus for each in draw(harness.core, harness.now)}


def test_a_gpu_that_the_driver_no_longer_lists_is_not_free():
    harness = CoreHarness({"a": 3})
    device = Device(id="GPU-0", name="A100", vendor="NVIDIA", type="gpu")
    harness.send(events.InventoryKnown("a", Inventory(devices=(device,)), False))
    harness.send(events.CordonChanged(Cordon(host="a", device="GPU-1", reason="Xid 79")))
    free, cordoned, unlisted = drawn(harness)["a"]
    assert (free, cordoned) == (
        Cell("free"),
        Cell("cordoned", out_of_service=("cordoned", "Xid 79")),
    )
    assert (unlisted.state, "does not list it" in unlisted.out_of_service[1]) == ("faulty", True)


def test_a_job_whose_gpus_are_not_known_is_drawn_on_a_cordoned_host():
    harness = CoreHarness({"a": 2})
    job = harness.run(1)
    harness.send(events.CordonChanged(Cordon(host="a", reason="fans")))
    assert drawn(harness)["a"] == [
        Cell("running", job.id, out_of_service=("cordoned", "fans")),
        Cell("cordoned", out_of_service=("cordoned", "fans")),
    ]


def test_a_lost_host_is_drawn_until_it_returns_or_for_a_day():
    harness = CoreHarness({"a": 1, "b": 2})
    harness.survey(absent=["a", "b"])
    assert drawn(harness) == {"a": [Cell("lost")], "b": [Cell("lost")] * 2}
    harness.send(events.HostsSurveyed((HostInfo("a new id", "a", total=host(1)),)))
    harness.step_clock(10 * 86400)
    assert drawn(harness) == {"a": [Cell("free")], "b": [Cell("lost")] * 2}
    harness.now += 86401
    assert list(drawn(harness)) == ["a"]


def test_a_host_is_not_lost_when_its_old_agent_goes_after_its_new_one_came():
    harness = CoreHarness({"a": 1})
    infos = [HostInfo(key, "a", total=host(1)) for key in ("a", "a new id")]
    harness.send(events.HostsSurveyed(tuple(infos)))
    harness.lose_host("a")
    assert [each.gpus for each in draw(harness.core, harness.now)] == [[Cell("free")]]
