"""A GPU whose memory a process outside Gangline has taken (gflow#208)."""

import getpass
import os

import pytest

from support.executor import Executor
from support.gpus import mig_host, nvidia
from support.installation import shell
from support.probes import probe

PRINT_DEVICES = shell("echo $GANGLINE_DEVICE_IDS")
THIS_PROCESS = f"process {os.getpid()} ({getpass.getuser()})"
FILLED = f"{THIS_PROCESS} uses 15 GiB of its 16 GiB"
NO_PID = 1 << 23  # above the kernel's limit


def card(bus, *pid_mib, **fields):
    pids = [os.getpid(), NO_PID, NO_PID + 1][: len(pid_mib)]
    return nvidia(bus, memory_mib=16384, pids=pids, pid_mib=list(pid_mib), **fields)


def run(folder, ids, **fields):
    with Executor(folder, PRINT_DEVICES, gpus=len(ids), device_ids=tuple(ids), **fields) as it:
        return it.result()


def test_a_filled_gpu_is_passed_over_and_the_process_named(machine, tmp_path):
    first, second, idle = machine([card(1, 15360), card(2, 15360), card(3)]).ids
    report = run(tmp_path, [first])
    assert (report.phase, report.device_ids) == ("finished", (idle,))
    assert report.notes == tuple(f"passed over {each}: {FILLED}" for each in (first, second))


def test_with_no_other_gpu_to_take_the_cluster_is_at_fault(machine, tmp_path):
    filled, _ = machine([card(1, 15360), card(2)]).ids
    failure = run(tmp_path, [filled], eligible_ids=(filled,)).failure
    assert (failure.fault, failure.filled_devices) == ("cluster", {filled: FILLED})
    assert failure.message == f"cannot use {filled}: {FILLED}"


def test_a_probe_lists_the_gpus_that_are_more_than_half_full(machine, tmp_path):
    cards = [card(1, 15360), card(2, 8192), card(3, 2048, 5120, 3072), card(4, used_mib=15360)]
    cards.append(card(5) | {"pids": [os.getpid()]})  # The driver does not say how much it uses.
    ids = machine(cards).ids
    assert probe(tmp_path).filled_devices == {
        ids[0]: FILLED,
        ids[2]: f"process {NO_PID} and 2 more use 10 GiB of its 16 GiB",
    }


def test_a_mig_slice_is_judged_by_its_own_memory(machine, tmp_path):
    devices = mig_host()
    devices[2] |= {"pids": [os.getpid()], "pid_mib": [15360]}
    ids = machine(devices).ids
    assert list(probe(tmp_path).filled_devices) == [ids[2]]


@pytest.mark.parametrize("fault", ["crash", 3, pytest.param("hang", marks=pytest.mark.production)])
def test_a_driver_that_gives_no_reading_does_not_stop_the_launch(machine, tmp_path, fault):
    gpus = machine([card(1, 15360)])
    assert probe(tmp_path).inventory
    gpus.host["nvml_init_fault"] = fault
    gpus.save()
    assert run(tmp_path, gpus.ids).phase == "finished"
