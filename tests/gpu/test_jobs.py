"""Jobs on all of the machine's GPUs, through the standalone server."""

import contextlib
import json
import sys

import pytest

from gpu import needs, nvidia_smi
from gpu.asking import ASK, PROGRAMS, answer_in
from support.waiting import until

pytestmark = pytest.mark.gpu(needs=[needs.whole_gpus])

CUDA_RANK = [sys.executable, str(PROGRAMS / "cuda_rank.py")]
NCCL_RANK = [needs.TORCH_PYTHON, str(PROGRAMS / "nccl_rank.py")]
# NCCL uses only loopback, whatever network cards and plugins the machine has.
NCCL_ENV = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_DEBUG": "WARN",
}
NVIDIA = ["vendor=NVIDIA"]
_BUSY_PERCENT, _TOLERANCE_MIB = 50, 64


@pytest.fixture
def site(site):
    return site.serve()


@pytest.fixture
def running(site, gpus):
    """Run one rank on each GPU. Yields the job and the ranks' reports while the ranks are busy."""

    @contextlib.contextmanager
    def run(command, **fields):
        job = site.submit(command, gpus=len(gpus), require=NVIDIA, **fields)
        files = [site.folder / f"rank-{rank}.json" for rank in range(len(gpus))]

        def reported():
            assert not site.api.status(job).ended_at
            return all(file.exists() for file in files)

        try:
            until(lambda: site.api.status(job).started_at, timeout_s=45)
            until(reported, timeout_s=120)
            yield job, [json.loads(file.read_text()) for file in files]
            (site.folder / "stop").touch()
            site.reach(job, "succeeded")
        finally:  # pytest shows this if the test fails.
            print(site.run("status", job).stdout, *site.output(job).values(), sep="\n")

    return run


def share_of(site, job):
    """The job's part on this host, from `gangline status --json`."""
    (attempt,) = site.json("status", job)["attempts"]
    return attempt["hosts"][0]


def check_gpus(site, job, reports, uuids, found):
    for rank, report in enumerate(reports):
        found(f"rank {rank} ran on {report['gpu']}, and saw {len(report['visible'])} in all")
    used = [report["gpu"] for report in reports]
    assert sorted(used) == sorted(uuids)
    assert used == [report["told"] for report in reports] == share_of(site, job)["devices"]


def check_readings(site, job, reports, found):
    """Wait until `status` shows every rank's GPU as busy, with the memory that nvidia-smi shows."""
    seen = {}

    def agrees(report, use, gpu):
        # nvidia-smi lists the memory that the driver reserves apart, and NVML may count it as used.
        amounts = (gpu.used_mib, gpu.used_mib + (gpu.reserved_mib or 0))
        memory_mib = use.get("memory_mib") or 0
        return (
            (use.get("busy_percent") or 0) >= _BUSY_PERCENT
            and memory_mib >= report["memory_mib"]
            and any(abs(memory_mib - amount) <= _TOLERANCE_MIB for amount in amounts)
        )

    def all_agree():
        uses = {(use["rank"], use["device_id"]): use for use in share_of(site, job)["use"]}
        gpus = {gpu.uuid: gpu for gpu in nvidia_smi.gpus()}
        for rank, report in enumerate(reports):
            seen[rank] = report, uses.get((rank, report["gpu"]), {}), gpus[report["gpu"]]
        return all(agrees(*each) for each in seen.values())

    try:
        until(all_agree, timeout_s=40)
    finally:
        for rank, (report, use, gpu) in seen.items():
            found(
                f"rank {rank} allocated {report['memory_mib']} MiB; "
                f"status: {use.get('busy_percent')}% busy, {use.get('memory_mib')} MiB, "
                f"foreign pids {use.get('foreign_pids')}; nvidia-smi: {gpu.busy_percent}% busy, "
                f"{gpu.used_mib} MiB used, {gpu.reserved_mib} MiB reserved"
            )
    for report, use, _ in seen.values():
        assert report["pid"] not in use["foreign_pids"]
        assert not use["xids"]


@pytest.mark.parametrize("visible", ["gang", "rank"])
def test_each_rank_runs_a_cuda_kernel_on_its_own_gpu(site, running, uuids, visible, found):
    with running(CUDA_RANK, visible=visible) as (job, reports):
        check_gpus(site, job, reports, uuids, found)
    for report in reports:
        assert report["visible"] == (uuids if visible == "gang" else [report["gpu"]])


def test_a_job_that_asks_for_no_gpu_sees_none(site):
    assert [answer_in(output) for output in site.finish([*ASK, "cuda"], gpus=0)] == [[]]


@pytest.mark.gpu(needs=[needs.opencl])
def test_pyopencl_chooses_each_ranks_own_gpu(site, gpus):
    job = site.submit([*ASK, "pyopencl_choice"], gpus=len(gpus), require=NVIDIA)
    site.reach(job, "succeeded")
    chosen = [answer_in(output) for output in site.output(job).values()]
    assert chosen == [[device] for device in share_of(site, job)["devices"]]


@pytest.mark.gpu(needs=[needs.readings])
def test_status_shows_a_cuda_jobs_utilisation_and_memory(site, running, found):
    with running(CUDA_RANK) as (job, reports):
        check_readings(site, job, reports, found)


@pytest.mark.gpu(needs=[needs.readings, needs.nccl])
def test_nccl_runs_under_the_monitor(site, running, uuids, found):
    with running(NCCL_RANK, env=NCCL_ENV) as (job, reports):
        found("PyTorch {torch}, NCCL {nccl}".format(**reports[0]) + f", world of {len(reports)}")
        assert {report["sum"] for report in reports} == {sum(range(1, len(reports) + 1))}
        check_gpus(site, job, reports, uuids, found)
        check_readings(site, job, reports, found)


@pytest.mark.gpu(needs=[needs.two_gpus, needs.nccl])
def test_nccl_joins_ranks_that_each_see_only_their_own_gpu(site, running, uuids, found):
    with running(NCCL_RANK, env=NCCL_ENV, visible="rank") as (job, reports):
        assert {report["sum"] for report in reports} == {sum(range(1, len(reports) + 1))}
        check_gpus(site, job, reports, uuids, found)
