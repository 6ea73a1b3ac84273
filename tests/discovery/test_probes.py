"""Discovery through the real pyopencl and pynvml."""

import pytest

from gangline.discovery import DiscoveryError, discover
from support.gpus import amd, nvidia


def test_nvml_and_opencl_make_one_record(machine):
    (uuid,) = machine([nvidia(0x3B, ecc=1, domain=0xF)]).ids
    (device,) = discover().devices
    assert (device.id, device.vendor, device.type) == (uuid, "NVIDIA", "gpu")
    assert (device.memory_mib, device.pci_address) == (40960, "000f:3b:00.0")
    assert (device.opencl.compute_units, device.opencl.local_memory_bytes) == (108, 49152)
    assert (device.opencl.fp64, device.opencl.fp16) == (True, False)
    assert (device.cuda.compute_capability, device.cuda.version) == ("8.0", "12.4")
    assert (device.cuda.driver_version, device.cuda.ecc) == ("550.54.15", True)


def test_an_old_nvidia_driver_is_matched_by_its_own_pci_fields(machine):
    ids = machine([nvidia(1, extensions=""), nvidia(2, extensions="")]).ids
    assert [(d.id, d.opencl.device_index) for d in discover().devices] == [(ids[0], 0), (ids[1], 1)]


def test_amds_signed_bus_number(machine):
    machine([amd(0xC1)])
    assert [device.id for device in discover().devices] == ["pci-0000-c1-00.0"]


def test_cpu_devices_count_only_when_asked_for(machine, monkeypatch):
    machine([nvidia(1)])
    assert [device.type for device in discover().devices] == ["gpu"]
    monkeypatch.delenv("OCL_ICD_VENDORS")
    assert "cpu" in [device.type for device in discover(include_cpus=True).devices]
    monkeypatch.setenv("GANGLINE_CPU_DEVICES", "2")
    seen = [(d.id, d.type, d.opencl.device_index) for d in discover().devices]
    assert seen == [("cpu-0", "cpu", 0), ("cpu-1", "cpu", 1)]


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("GANGLINE_CPU_DEVICES", "two")
    with pytest.raises(DiscoveryError, match="GANGLINE_CPU_DEVICES must be a number"):
        discover()


@pytest.mark.parametrize(
    ("mask", "indices"), [("", []), ("2,0", [2, 0]), ("1,7,0", [1]), ("-1", []), ("{}", [1])]
)
def test_an_inherited_mask_is_applied(machine, monkeypatch, mask, indices):
    ids = machine([nvidia(bus) for bus in range(3)]).ids
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask.format(ids[1][:12]))
    assert [device.index for device in discover().devices] == indices
