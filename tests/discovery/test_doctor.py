"""Each fault gets its own cure, and each device its own test kernel."""

import os

import pytest

from gangline.discovery import Device, Inventory, discover
from gangline.discovery.doctor import examine
from gangline.discovery.probing import run_probe
from support.context_log import log_contexts
from support.gpus import NO_PLATFORMS, nvidia
from support.nvidia_builds import load_first

CARD = Device(id="card", name="T4", vendor="NVIDIA", type="gpu")
UNEXPLAINED = "dmesg" if os.path.exists("/dev/nvidia-uvm") else "nvidia-modprobe -u"


def problems(inventory):
    return [finding for finding in examine(inventory) if finding.verdict == "problem"]


def problems_of(probe, devices=(CARD,)):
    return problems(Inventory(devices, tuple(run_probe(probe).notes)))


@pytest.mark.parametrize(
    ("status", "name", "cure"),
    [
        (802, "CUDA_ERROR_SYSTEM_NOT_READY (802)", "nvidia-fabricmanager"),
        (803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH (803)", "reboot"),
        (804, "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE (804)", "cuda-compat"),
        (805, "CUDA_ERROR_MPS_CONNECTION_FAILED (805)", "nvidia-cuda-mps-control"),
        (2, "CUDA_ERROR_OUT_OF_MEMORY (2)", "ulimit -v"),
        (999, "CUDA_ERROR_UNKNOWN (999)", UNEXPLAINED),
        (12345, "an unnamed error (12345)", UNEXPLAINED),
    ],
)
def test_why_cuda_does_not_start(machine, status, name, cure):
    machine([nvidia(1)], cuda_init_fault=status)
    (finding,) = problems_of("CUDA")
    assert finding.what.startswith(f"CUDA: does not start: {name}")
    assert cure in finding.cure
    assert ("fabric" in finding.cure) == (status == 802)


def test_libcuda_on_a_host_with_no_nvidia_gpu_is_no_problem(machine):
    machine([])
    assert problems_of("CUDA", devices=()) == []


@pytest.mark.parametrize(
    ("probe", "library"), [("NVML", "libnvidia-ml.so.1"), ("CUDA", "libcuda.so.1")]
)
def test_the_toolkits_stubs(machine, monkeypatch, tmp_path, probe, library):
    machine([nvidia(1)])
    load_first(monkeypatch, tmp_path, library, "STUB")
    (finding,) = problems_of(probe, devices=())  # With both stubs, no GPU is found.
    assert f"{library.partition('.')[0]} is the CUDA toolkit's stub" in finding.what
    assert "LD_LIBRARY_PATH" in finding.cure


@pytest.mark.parametrize("named", ["", "nvidia.icd"], ids=["folder", "file"])
def test_an_icd_file_whose_library_is_gone(monkeypatch, tmp_path, named):
    (tmp_path / "nvidia.icd").write_text("libgone.so.1\n")
    (tmp_path / "sitecustomize.py").write_text(NO_PLATFORMS)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / named))
    with monkeypatch.context() as without_pocl:
        without_pocl.setenv("PYTHONPATH", str(tmp_path))
        notes = tuple(run_probe("OpenCL").notes)
    (finding,) = (each for each in examine(Inventory((CARD,), notes)) if each.cure)
    assert f"{tmp_path}/nvidia.icd: libgone.so.1: cannot open" in finding.what
    assert "reinstall" in finding.cure


def test_other_jobs_gpus_may_be_denied_but_not_this_jobs(monkeypatch):
    inventory = Inventory((CARD,), denied_nodes=("/dev/nvidia1",))
    monkeypatch.setenv("GANGLINE_DEVICE_IDS", "card")
    assert problems(inventory) == []
    monkeypatch.setenv("GANGLINE_DEVICE_IDS", "card,another")
    assert [each.what for each in problems(inventory)] == ["this user is denied /dev/nvidia1"]


@pytest.mark.production
def test_a_linker_that_fails_is_not_hidden_by_cached_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("GANGLINE_CPU_DEVICES", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    inventory = discover()
    assert problems(inventory) == []
    (tmp_path / "ld").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("COMPILER_PATH", str(tmp_path))
    (finding,) = problems(inventory)
    assert "linker" in finding.cure
    assert "cordon" not in finding.cure


@pytest.mark.production
def test_a_kernel_that_does_not_build(monkeypatch):
    monkeypatch.setenv("GANGLINE_CPU_DEVICES", "1")
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-Dget_global_id=nonsense")
    (finding,) = problems(discover())
    assert "does not build" in finding.what
    assert "nonsense" in finding.what  # from the compiler's log
    assert "compiler" in finding.cure
    assert "cordon" not in finding.cure


@pytest.mark.production
def test_no_kernel_runs_on_a_gpu_that_a_mask_hides(machine, monkeypatch, tmp_path):
    ids = machine([nvidia(bus, f"card{bus}") for bus in (1, 2, 3)]).ids
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    inventory, log = discover(), log_contexts(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert [finding.what.split()[0] for finding in problems(inventory)] == [ids[2], ids[1]]
    assert log.read_text().split() == ["card3", "card2"]


@pytest.mark.production
@pytest.mark.parametrize("extensions", ["cl_khr_device_uuid", ""])
def test_a_kernel_finds_its_gpu_after_renumbering(machine, monkeypatch, tmp_path, extensions):
    gpus = machine([nvidia(bus, f"card{bus}", extensions=extensions) for bus in (1, 2)])
    inventory, log = discover(), log_contexts(tmp_path)
    gpus.host["platform0"] = [2]
    gpus.save()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    gone, tried = problems(inventory)
    assert gone.what.endswith("(card1) could not run a kernel: OpenCL no longer lists it")
    assert "(card2) could not run a kernel: Context failed" in tried.what
    assert log.read_text().split() == ["card2"]
