"""The monitor's process, through the real pynvml."""

import pytest

from gangline.discovery.health import Reading
from support.gpus import mig_host, nvidia
from support.monitor import last_readings
from support.nvidia_builds import load_first

LOST = 15


@pytest.mark.parametrize("fault", [LOST, 999])
def test_only_the_gpu_that_is_lost_during_a_job_is_reported_lost(machine, fault):
    gpus = machine([nvidia(1, busy_percent=80), nvidia(2)])
    healthy, lost = last_readings(gpus, [0, 1], {0: {"xid": 13}, 1: {"nvml_fault": fault}})
    assert (healthy.fault, healthy.busy_percent, healthy.xids) == (None, 80, (13,))
    assert lost.fault == "fell off the bus"


@pytest.mark.parametrize("fault", [LOST, "crash", "hang"])
def test_another_gpu_that_broke_before_the_job_does_not_matter(machine, fault):
    gpus = machine([nvidia(1, nvml_fault=fault), nvidia(2, busy_percent=80)])
    (reading,) = last_readings(gpus, [1], {1: {"xid": 13}})
    assert (reading.fault, reading.busy_percent, reading.xids) == (None, 80, (13,))


def test_a_lost_gpu_keeps_its_last_xid(machine):
    (reading,) = last_readings(machine([nvidia(1)]), [0], {0: {"nvml_fault": LOST, "xid": 79}})
    assert reading.fault == "Xid 79"


def test_a_gpu_with_no_pci_address_is_read_but_not_blamed_for_another(machine):
    gpus = machine([nvidia(None, busy_percent=80), nvidia(2)])
    assert last_readings(gpus, [0])[0].busy_percent == 80
    (reading,) = last_readings(gpus, [0], {1: {"nvml_fault": LOST}})
    assert (reading.fault, reading.error) == (None, "NVML: GPU is lost")


def test_which_xids_take_a_gpu_out_of_service():
    reset = {46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
    reboot, ecc, nvlink = {79}, {48}, {74, 144, 145, 146, 147, 148, 149, 150}
    faults = {xid for xid in range(1000) if Reading(device_id="", xids=(xid,)).fault}
    assert faults == reset | reboot | ecc | nvlink


@pytest.mark.parametrize(
    ("line", "xids"),
    [(0, [(), ()]), (1, [(48,), (48,)]), (2, [(48,), ()]), (3, [(), (48,)])],
    ids=["another GPU", "their GPU", "first slice", "second slice"],
)
def test_a_slice_gets_its_own_xids_and_the_whole_gpus(machine, line, xids):
    readings = last_readings(machine(mig_host()), [2, 3], {line: {"xid": 48}})
    assert [reading.xids for reading in readings] == xids


def test_slices_of_one_gpu_instance_are_told_apart(machine):
    cards = mig_host()
    for number, card in enumerate(cards[2:]):
        card |= {"gpu_instance": 1, "compute_instance": number, "pids": [100 + number]}
    readings = last_readings(machine(cards), [2, 3], {3: {"xid": 31}})
    assert [(each.pids, each.xids) for each in readings] == [((100,), ()), ((101,), (31,))]


def test_an_old_driver_is_monitored(machine, monkeypatch, tmp_path):
    gpus = machine([nvidia(1, busy_percent=80, pids=[7, 8])])
    load_first(monkeypatch, tmp_path, "libnvidia-ml.so.1", "R470")
    (reading,) = last_readings(gpus, [0], {0: {"xid": 48}})
    assert (reading.busy_percent, reading.pids, reading.fault) == (80, (7, 8), "Xid 48")
