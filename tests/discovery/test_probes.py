"""Discovery through the real pyopencl and pynvml."""

import pytest

from gangline.discovery import DiscoveryError, discover
from gangline.discovery.host import take_inventory
from support.gpus import NO_PLATFORMS, amd, dgx1, fpga, intel, mig_host, nvidia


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


def test_amds_signed_bus_number_is_read_as_unsigned(machine):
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


def test_the_error_names_a_bad_setting(monkeypatch):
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


def test_fields_that_only_cuda_reports(machine):
    machine([nvidia(1)])
    (device,) = discover().devices
    assert (device.cuda.multiprocessors, device.cuda.shared_memory_per_block_bytes) == (108, 49152)
    assert device.cuda.shared_memory_per_multiprocessor_bytes is None  # unsupported by the stand-in


def test_nvml_survives_a_host_with_no_opencl_platform(machine, tmp_path, monkeypatch):
    """pyopencl raises an error when there is no platform (pyopencl#283)."""
    (tmp_path / "sitecustomize.py").write_text(NO_PLATFORMS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ids = machine([nvidia(1)], platform_name0=None).ids
    inventory = discover()
    assert [(device.id, device.opencl) for device in inventory.devices] == [(ids[0], None)]
    assert "OpenCL: there is no driver (ICD)" in inventory.notes[0]


@pytest.mark.parametrize("extensions", ["cl_khr_device_uuid", "cl_khr_pci_bus_info", ""])
def test_one_card_under_two_platforms_and_nvml_is_one_device(machine, extensions):
    """A card that is listed more than once must not be counted twice (BOINC#3200)."""
    machine([nvidia(1, extensions=extensions)], platform_name1="NVIDIA CUDA", platform1=[1])
    (device,) = discover().devices
    assert device.opencl.platform_selector.isdecimal()  # The name would be ambiguous.


def test_identical_cards_are_never_merged_by_name(machine):
    machine(
        [intel(1, extensions=""), intel(2, extensions="")], platform_name1="b", platform1=[1, 2]
    )
    assert [device.id for device in discover().devices] == ["intel-gpu-0", "intel-gpu-1"]


def test_each_probe_may_list_devices_in_its_own_order(machine, monkeypatch):
    """NVML, CUDA and OpenCL disagree on order (gpustack#1633), and so do the minor numbers."""
    cards = [nvidia(1, "slow", minor=2), nvidia(2, "fast", minor=1), nvidia(3, "middling", minor=0)]
    machine(cards, cuda=[2, 3, 1], platform0=[3, 1, 2])
    seen = [(d.name, d.index, d.cuda.ordinal, d.cuda.minor_number) for d in discover().devices]
    assert seen == [("slow", 0, 2, 2), ("fast", 1, 0, 1), ("middling", 2, 1, 0)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [device.name for device in discover().devices] == ["fast"]


def test_mig_slices_take_the_place_of_their_parent(machine):
    """A GPU in MIG mode can be used only through its slices (see vllm#41848)."""
    whole, parent, *slices = machine(mig_host()).ids
    seen = [(d.id, d.parent, d.memory_mib) for d in discover().devices]
    assert seen == [(whole, None, 40960), *((each, parent, 20096) for each in slices)]


def test_links(machine):
    machine(dgx1())
    first, *others = devices = discover().devices
    assert " ".join(map(first.link_to, others)) == "NV1 NV1 NV2 NV2 SYS SYS SYS"
    assert [device.numa_node for device in devices] == [0] * 4 + [1] * 4


def test_gpus_behind_an_nvswitch_all_have_the_same_link(machine):
    machine([nvidia(bus, nvlinks=[0] * 12) for bus in (1, 2, 3)])
    assert {link.kind for device in discover().devices for link in device.links} == {"NV12"}


@pytest.mark.parametrize(
    ("fault", "words"), [("crash", "crashed"), ("hang", "no answer in 3 s"), (15, "GPU is lost")]
)
def test_a_broken_gpu_does_not_hide_the_others(machine, monkeypatch, fault, words):
    monkeypatch.setenv("GANGLINE_PROBE_TIMEOUT", "3")
    cards = [nvidia(1, pcie=[0, 0, 50]), nvidia(2, nvml_fault=fault), nvidia(3)]
    ids = machine(cards, cuda=[1, 3], platform0=[1, 3]).ids
    inventory = discover()
    assert [(d.id, d.cuda.minor_number) for d in inventory.devices] == [(ids[0], 0), (ids[2], 2)]
    assert inventory.devices[0].link_to(inventory.devices[1]) == "SYS"
    (note,) = (note for note in inventory.notes if note.startswith("NVML"))
    assert note.startswith("NVML: GPU 1: ")
    assert words in note


def test_a_crashing_platform_does_not_hide_the_others(machine):
    machine([amd(1), fpga(2)], platform_fault0="crash")
    inventory = discover()
    assert [device.type for device in inventory.devices] == ["accelerator"]
    assert any("AMD APP): crashed" in note for note in inventory.notes)


def test_unsupported_fields_are_none(machine):
    machine([nvidia(1, memory_mib=None, minor=None)], cuda=[], platform0=[])
    (device,) = discover().devices
    assert (device.memory_mib, device.cuda.minor_number, device.cuda.ecc) == (None, None, None)


def test_a_launch_uses_the_cache_until_the_driver_changes(machine, drivers):
    gpus = machine([nvidia(1, "old")])
    take_inventory("use")
    gpus.devices[0]["name"] = "new"
    gpus.save()
    assert [inventory.devices[0].name for inventory in (take_inventory("use"), discover())] == [
        "old",
        "new",
    ]
    (drivers / "libnvidia-ml.so.1").touch()
    assert take_inventory("use").devices[0].name == "new"


def test_a_partial_result_is_not_cached(machine):
    gpus = machine([nvidia(1), nvidia(2, nvml_fault=15)], cuda=[1], platform0=[1])
    assert len(take_inventory("use").devices) == 1
    gpus.devices[1]["nvml_fault"] = None
    gpus.save()
    assert len(take_inventory("use").devices) == 2
