"""Which jobs get a discovered integrated GPU or simulator, and the names that a GPU answers to."""

import pytest

from gangline.discovery import discover
from gangline.framework.core import events
from support.core_harness import CoreHarness
from support.gpus import amd, fpga, mali, mi300a, nvidia, simulator, uhd


def gfx90c():
    return amd(4, name="gfx90c", board_name="AMD Radeon(TM) Graphics", unified_memory=1)


@pytest.mark.parametrize(
    ("cards", "on_request"),
    [
        ([uhd(), nvidia(1), gfx90c(), simulator()], ["AMD", "Intel", "Oclgrind"]),
        ([mali(), nvidia(1, "NVIDIA GB10", unified_memory=1), fpga(2), simulator()], ["Oclgrind"]),
        ([mi300a(0), amd(3)], []),
        ([simulator()], ["Oclgrind"]),
    ],
)
def test_what_goes_only_to_jobs_that_ask_for_it(machine, cards, on_request):
    machine(cards)
    devices = discover().devices
    assert len(devices) == len(cards)
    assert [device.vendor for device in devices if device.only_on_request] == on_request


def test_an_amd_gpu_answers_to_its_board_and_to_its_chip(machine):
    chip = {"name": "gfx90a:sramecc+:xnack-", "pci_id": 0x740C}
    mi210 = chip | {"pci_id": 0x740F, "board_name": "AMD Instinct MI210"}
    machine([amd(1, **chip), amd(2, **chip, board_name="AMD Radeon Graphics"), amd(3, **mi210)])
    inventory = discover()

    def matching(condition):
        harness = CoreHarness({"a": 3})
        harness.send(events.InventoryKnown("a", inventory))
        jobs = [harness.submit(require=[condition]) for _ in range(3)]
        harness.offer()
        ids = [job.attempt.tasks[0].device_ids[0] for job in jobs if job.state == "starting"]
        return sorted(device.index for device in inventory.devices if device.id in ids)

    assert matching("model~MI250") == [0, 1]
    assert matching("model~gfx90a") == matching("model=gfx90a") == [0, 1, 2]
    assert matching("model!~MI250") == [2]


@pytest.mark.production
def test_a_desktop_with_a_card_and_an_integrated_gpu(machine, site):
    gpus = machine([uhd(), nvidia(1)])
    listing = site.run("devices", env=gpus.env)
    assert "pci-0000-00-00.0 goes only to jobs that require type=integrated" in listing.stderr

    def run(*flags, code=0):
        command = ("--", "printenv", "GANGLINE_DEVICE_IDS")
        return site.run("run", "--raw", *flags, *command, env=gpus.env, code=code)

    assert run("--gpus", 1).stdout.split() == [gpus.ids[1]]
    assert run("--require", "type=integrated").stdout.split() == ["pci-0000-00-00.0"]
    assert "type=integrated" in run("--gpus", 2, code=2).stderr
