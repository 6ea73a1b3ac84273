"""What a real rank sees, and what the monitor reports about its GPUs."""

import json
import os
import sys

import pytest

from support.executor import Executor
from support.gpus import amd, dgx1, intel, mig_host, nvidia
from support.installation import shell, until_exists

LOOK = """
import json, os, pyopencl
picked = "PYOPENCL_CTX" in os.environ and pyopencl.choose_devices(interactive=False)
units = picked and [device.max_compute_units for device in picked]
print(json.dumps({**os.environ, "units": units, "cpus": sorted(os.sched_getaffinity(0))}))
"""


@pytest.fixture
def look(tmp_path):
    def look(gpus, ranks, **fields):
        fields = {"gpus": ranks, "ranks_by_host": (ranks,), "env": gpus.env} | fields
        with Executor(tmp_path / "sandbox", [sys.executable, "-c", LOOK], **fields) as executor:
            assert executor.result().failure is None
            return [json.loads(executor.output(rank)) for rank in range(ranks)]

    return look


def cards(make, count=3):
    """Each card has a different number of compute units, which identifies it."""
    return [make(n + 1, compute_units=10 + n) for n in range(count)]


@pytest.mark.parametrize(
    ("make", "mask"),
    [(nvidia, "CUDA_VISIBLE_DEVICES"), (amd, "ROCR_VISIBLE_DEVICES"), (intel, "ZE_AFFINITY_MASK")],
)
def test_each_vendor_is_pinned_by_its_own_variable(machine, look, make, mask):
    ranks = look(machine(cards(make)), 2, eligible_ids=("1", "2"))
    assert [(rank[mask], rank["units"]) for rank in ranks] == [("1,2", [11]), ("1,2", [12])]
    if make is amd and not os.path.exists("/dev/nvidiactl"):
        assert not {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"} & ranks[0].keys()


@pytest.mark.parametrize(
    ("visible", "seen"),
    [("rank", [("1", "0"), ("2", "0")]), ("all", [(None, "0"), (None, "1")])],
)
def test_the_visible_field_decides_which_devices_a_rank_sees(machine, look, visible, seen):
    gpus = machine(cards(nvidia), cuda=[3, 1, 2], platform0=[3, 1, 2])
    ranks = look(gpus, 2, eligible_ids=tuple(gpus.ids[1:]), visible=visible)
    assert [(rank.get("CUDA_VISIBLE_DEVICES"), rank["LOCAL_RANK"]) for rank in ranks] == seen
    assert [rank["units"] for rank in ranks] == [[11], [12]]


def test_a_mig_slice_is_pinned_by_uuid(machine, look):
    gpus = machine(mig_host())
    (rank,) = look(gpus, 1, eligible_ids=(gpus.ids[3],))
    assert rank["CUDA_VISIBLE_DEVICES"] == rank["GANGLINE_DEVICE_IDS"] == gpus.ids[3]


def test_beside_a_lost_gpu_the_numbering_is_not_trusted(machine, look):
    gpus = machine([nvidia(1, nvml_fault=15), nvidia(2)], cuda=[2], platform0=[])
    assert look(gpus, 1)[0]["CUDA_VISIBLE_DEVICES"] == gpus.ids[1]


def test_with_no_devices_named_the_executor_takes_the_best_connected(machine, look):
    assert look(machine(dgx1()), 2)[0]["CUDA_VISIBLE_DEVICES"] == "0,3"


def test_ranks_are_bound_to_the_cpus_near_their_gpus(machine, look):
    allowed = sorted(os.sched_getaffinity(0))
    gpus = machine([nvidia(1, cpus=[allowed[-1]]), nvidia(2, cpus=[allowed[0]]), nvidia(3)])
    assert [rank["cpus"] for rank in look(gpus, 3)] == [allowed[-1:], allowed[:1], allowed]


def test_use_peaks_and_foreign_processes_are_reported(machine, tmp_path):
    gpus = machine([nvidia(1, busy_percent=90, used_mib=3000)])
    with Executor(tmp_path / "sandbox", until_exists("done"), gpus=1) as executor:
        executor.report_where(lambda report: report.use and report.use[0].busy_percent == 90)
        own = int(executor.output().split()[-1])
        gpus.devices[0] |= {
            "busy_percent": 0,
            "used_mib": 10,
            "pids": [own, os.getpid()],
            "xid": 31,
        }
        gpus.save()
        executor.report_where(lambda report: report.use[0].foreign_pids)
        (tmp_path / "sandbox" / "done").touch()
        result = executor.result()
    (use,) = result.use
    assert (use.busy_percent, use.peak_busy_percent, use.peak_memory_mib) == (0, 90, 3000)
    assert (use.foreign_pids, use.xids, result.phase) == ((os.getpid(),), (31,), "finished")
    assert use.idle_s > 0


def test_a_rank_that_dies_with_its_gpu_is_not_blamed(machine, tmp_path):
    gpus = machine([nvidia(1)])
    script = shell(f"sed -i '2s/$/\\tnvml_fault=15/' {gpus.env['STANDIN_MACHINE']}; exit 1")
    with Executor(tmp_path / "sandbox", script, gpus=1) as executor:
        failure = executor.result().failure
    assert (failure.fault, failure.broken_devices) == ("cluster", tuple(gpus.ids))
