"""What a real executor does when a GPU, or its monitor, fails."""

import psutil
import pytest

from support.executor import Executor
from support.gpus import nvidia
from support.installation import shell, until_exists
from support.waiting import until


def change(gpus, **fields):
    gpus.devices[0] |= fields
    gpus.save()


def monitors(executor):
    children = psutil.Process(executor.pid).children()
    return [child for child in children if child.name().startswith("python")]


@pytest.mark.production
@pytest.mark.parametrize(
    ("fault", "why"), [("crash", "crashed"), ("hang", "gave no answer in 4 s")]
)
def test_a_monitor_that_fails_is_reported_and_restarted(machine, tmp_path, fault, why):
    gpus = machine([nvidia(1, busy_percent=90)])
    env = {"GANGLINE_PROBE_TIMEOUT": "4"}
    with Executor(tmp_path / "sandbox", until_exists("/never"), env, gpus=1) as executor:
        executor.report_where(lambda report: report.use and report.use[0].busy_percent)
        change(gpus, nvml_fault=fault)
        report = executor.report_where(lambda report: report.notes)
        assert report.notes == (f"not monitoring {gpus.ids[0]}: the monitor {why}",)
        assert (report.use[0].busy_percent, report.use[0].peak_busy_percent) == (None, 90)

        change(gpus, nvml_fault=None)
        executor.report_where(lambda report: not report.notes)
        assert len(monitors(executor)) == 1
        change(gpus, xid=158)
        result = executor.result()
    assert (result.failure.broken_devices, result.notes) == (tuple(gpus.ids), ())


@pytest.mark.production
def test_a_job_runs_unmonitored_where_nvml_does_not_start(machine, tmp_path):
    gpus = machine([nvidia(1)], nvml_init_fault=9)
    with Executor(tmp_path / "sandbox", until_exists("done"), gpus=1) as executor:
        executor.report_where(lambda report: report.notes)
        (tmp_path / "sandbox" / "done").touch()
        result = executor.result()
    note = f"not monitoring {gpus.ids[0]}: NVML: NVIDIA's kernel module is not loaded"
    assert (result.phase, result.notes) == ("finished", (note,))


@pytest.mark.production
def test_a_rank_that_dies_with_its_gpu_between_two_monitors_is_not_blamed(machine, tmp_path):
    gpus = machine([nvidia(1, busy_percent=90)])
    script = shell("until [ -e done ]; do sleep 0.02; done; exit 1")
    with Executor(tmp_path / "sandbox", script, gpus=1) as executor:
        executor.report_where(lambda report: report.use and report.use[0].busy_percent)
        until(lambda: monitors(executor))[0].kill()
        executor.report_where(lambda report: report.notes)
        change(gpus, nvml_fault=15)
        (tmp_path / "sandbox" / "done").touch()
        assert executor.result().failure.broken_devices == tuple(gpus.ids)
