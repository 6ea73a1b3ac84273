"""Each rank's PYOPENCL_CTX selects its own device, as the real pyopencl and ICD loader read it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gangline.discovery import discover
from gangline.executor.environment import rank_environments
from support.executor import LAUNCH, Executor
from support.gpus import amd, intel, nvidia, uhd

pytestmark = pytest.mark.production

CHOOSE = "import pyopencl; (device,) = pyopencl.choose_devices(interactive=False)"


def ask(env, code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def ranks_of(devices, visible, **submitted):
    launch = replace(
        LAUNCH,
        ranks_by_host=(len(devices),),
        gpus=len(devices),
        visible=visible,
        inherited_env={k: v for k, v in (os.environ | submitted).items() if v is not None},
    )
    return list(rank_environments(launch, devices).values())


def chosen(units, visible, **submitted):
    """Run a gang on the GPUs with these numbers of compute units, which identify them."""
    devices = [device for device in discover().devices if device.compute_units in units]
    code = f"{CHOOSE}; print(device.max_compute_units)"
    picked = [int(ask(env, code)) for env in ranks_of(devices, visible, **submitted)]
    assert picked == [device.compute_units for device in devices]
    return sorted(picked)


def three(make):
    return [make(bus, compute_units=bus) for bus in (1, 2, 3)]


@pytest.mark.parametrize(("platform", "visible"), [("Clover", "rank"), ("rusticl", "gang")])
def test_mesa_obeys_no_mask(machine, platform, visible):
    machine(three(amd), platform_name0=platform)
    assert chosen([2, 3], visible) == [2, 3]


@pytest.mark.parametrize("visible", ["gang", "rank", "all"])
@pytest.mark.parametrize("units", [[1, 2], [1, 4]])
def test_intel_has_a_platform_of_one_name_for_each_family(machine, units, visible):
    arcs = [intel(bus, compute_units=bus) for bus in (2, 3)]
    machine([uhd(compute_units=1), *arcs, *(nvidia(bus, compute_units=bus) for bus in (4, 5, 6))])
    assert chosen(units, visible) == units


def test_intels_mask_counts_in_pci_order_whatever_the_order_of_its_platforms(machine):
    older, *newer = three(intel)
    machine([older | {"family": "dg2"}, *newer])
    assert chosen([1, 2], "rank") == [1, 2]


@pytest.mark.parametrize(("make", "name"), [(amd, "AMD APP"), (nvidia, "NVIDIA CUDA")])
def test_a_driver_that_is_installed_twice(machine, make, name):
    """Two larger platforms come first, until they are masked."""
    arcs = [intel(bus, family=bus % 2) for bus in range(4, 12)]
    machine([*three(make), *arcs], platform_name3=name, platform3=[1, 2, 3])
    assert chosen([2, 3], "gang") == [2, 3]


def test_a_gpu_that_mesa_lists_first_is_masked_and_selected_as_its_vendor_counts(machine):
    """ROCm does not support the first Radeon, so its mask does not count it."""
    machine(three(amd), platform0=[2, 3], platform_name1="rusticl", platform1=[1, 3, 2])
    assert chosen([1, 2, 3], "rank") == [1, 2, 3]
    devices = [device for device in discover().devices if device.compute_units > 1]
    code = "import pyopencl as cl; print(cl.choose_devices(False, ['AMD'])[0].max_compute_units)"
    picked = [int(ask(env, code)) for env in ranks_of(devices, "rank")]
    assert picked == [device.compute_units for device in devices]


def test_nvidias_order_is_the_one_that_the_rank_is_given(machine):
    machine(three(nvidia), cuda=[3, 1, 2], platform0=[3, 1, 2])
    assert chosen([1, 3], "all") == [1, 3]


@pytest.mark.parametrize(
    ("hosts", "submitters", "units"), [(None, "COMPOSITE", [11, 20]), ("COMPOSITE", None, [20])]
)
def test_intels_tiles_are_counted_as_on_the_ranks_host(
    machine, monkeypatch, hosts, submitters, units
):
    machine(
        [
            intel(card + 1, card=card, tile=tile, compute_units=10 * (card + 1) + tile)
            for card in (0, 1)
            for tile in (0, 1)
        ]
    )
    if hosts:
        monkeypatch.setenv("ZE_FLAT_DEVICE_HIERARCHY", hosts)
    assert chosen(units, "rank", ZE_FLAT_DEVICE_HIERARCHY=submitters) == units


@pytest.mark.root
def test_the_platform_is_found_for_a_job_of_another_user(machine, tmp_path):
    """That user may not read the executor's drivers here, so compare the variable itself."""
    machine([uhd(), intel(1)])
    expected = [env["PYOPENCL_CTX"] for env in ranks_of(discover().devices, "gang")]
    fields = {"gpus": 2, "ranks_by_host": (2,), "user": "nobody", "directory": "/"}
    command = ["printenv", "PYOPENCL_CTX"]
    with Executor(tmp_path / "sandbox", command, eligible_ids=("0", "1"), **fields) as executor:
        assert executor.result().failure is None
        assert [executor.output(rank).strip() for rank in (0, 1)] == expected == ["0:0", "1:0"]


@pytest.mark.parametrize("visible", ["rank", "all"])
def test_the_real_mesa_and_oclgrind_beside_pocl(machine, drivers, tmp_path, monkeypatch, visible):
    machine([nvidia(1), nvidia(2)])
    libraries = {
        "standin": drivers / "libstandin-icd.so",
        "clover": "libMesaOpenCL.so.1",
        "rusticl": "libRusticlOpenCL.so.1",
        "oclgrind": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
    }
    for name, library in libraries.items():
        Path(tmp_path, f"{name}.icd").write_text(f"{library}\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    real = [d for d in discover(include_cpus=True).devices if d.vendor != "NVIDIA"]
    assert {"Oclgrind", "rusticl"} <= {device.opencl.platform for device in real}
    assert [device.name for device in real if device.only_on_request] == ["Oclgrind Simulator"]
    code = "import pyopencl; print(pyopencl.create_some_context(False).devices[0].name)"
    ranks = ranks_of(real, visible, RUSTICL_ENABLE=None)
    assert [ask(env, code).strip() for env in ranks] == [device.name for device in real]
