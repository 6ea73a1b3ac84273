"""Inherited masks of AMD and Intel."""

import pytest

from gangline.discovery import discover
from gangline.discovery.masks import unmasked
from support.gpus import Machine, amd, intel, nvidia, uhd


@pytest.fixture(scope="module")
def devices(drivers, tmp_path_factory):
    unique_ids = [0x124D000000000001, 0x0A0B000000000002, 0x0A0C000000000003, 0]
    radeons = [amd(bus, unique_id=each) for bus, each in enumerate(unique_ids, 1)]
    gpus = Machine(drivers, tmp_path_factory.mktemp("m"), [uhd(), *radeons, intel(8), nvidia(9)])
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (gpus.env | {"PYTHONPATH": gpus.with_kfd()}).items():
            patch.setenv(name, value)
        return discover().devices


def seen(devices, variables):
    return unmasked(devices, dict(each.split("=") for each in variables.split()))


@pytest.mark.parametrize(
    ("variables", "indices"),
    [
        ("HIP_VISIBLE_DEVICES=2,3", [2, 3]),
        ("HIP_VISIBLE_DEVICES=3,3,1,9,0", [3, 1]),
        ("HIP_VISIBLE_DEVICES=", [0, 1, 2, 3]),
        ("HIP_VISIBLE_DEVICES=-1", []),
        ("HIP_VISIBLE_DEVICES=GPU-124d000000000001", [0]),
        ("GPU_DEVICE_ORDINAL=1", [1]),
        ("GPU_DEVICE_ORDINAL=1,2 HIP_VISIBLE_DEVICES=2,3", [2]),
        ("CUDA_VISIBLE_DEVICES=2", [2]),
        ("CUDA_VISIBLE_DEVICES=2 HIP_VISIBLE_DEVICES=1", [1]),
        ("ROCR_VISIBLE_DEVICES=", []),
        ("ROCR_VISIBLE_DEVICES=3,2 HIP_VISIBLE_DEVICES=1", [2]),
        ("ROCR_VISIBLE_DEVICES=GPU-0A0B000000000002,3,GPU-124d", [1, 3, 0]),
        ("ROCR_VISIBLE_DEVICES=GPU-0a0", []),
        ("ROCR_VISIBLE_DEVICES=GPU-XX", []),
    ],
)
def test_amds_two_filters(devices, variables, indices):
    radeons = [device for device in devices if device.vendor == "AMD"]
    assert [device.index for device in seen(radeons, variables)] == indices


def test_beside_nvidia_gpus_cudas_mask_is_meant_for_them_alone(devices):
    assert [d.vendor for d in seen(devices, "CUDA_VISIBLE_DEVICES=0")].count("AMD") == 4


@pytest.mark.parametrize(
    ("variables", "name"),
    [("ZE_AFFINITY_MASK=0", "Arc"), ("ZE_AFFINITY_MASK=0 ZE_ENABLE_PCI_ID_DEVICE_ORDER=1", "UHD")],
)
def test_intel_counts_cards_first_unless_told_to_use_pci_order(devices, variables, name):
    (device,) = (device for device in seen(devices, variables) if device.vendor == "Intel")
    assert name in device.name


@pytest.mark.production
def test_devices_and_run_keep_to_an_inherited_hip_mask(machine, site):
    env = machine([amd(bus) for bus in range(4)]).env | {"HIP_VISIBLE_DEVICES": "2,3"}
    assert site.run("devices", env=env).stdout.count("gfx906") == 2
    ran = site.run("run", "--gpus", 2, "--raw", "--", "printenv", "ROCR_VISIBLE_DEVICES", env=env)
    assert ran.stdout.split() == ["2,3", "2,3"]
