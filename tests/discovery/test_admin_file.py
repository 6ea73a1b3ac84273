import pytest

from gangline.discovery import DiscoveryError, discover
from support.gpus import nvidia


@pytest.fixture
def admin_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GANGLINE_DEVICES_FILE", str(tmp_path / "devices.yaml"))
    return (tmp_path / "devices.yaml").write_text


def test_excluded_devices_keep_their_numbers(machine, admin_file):
    ids = machine([nvidia(bus) for bus in (1, 2, 0x3B, 0x3C)]).ids
    admin_file(f"exclude: [0, '00000000:3B:00.0', {ids[3]}, GPU-gone]")
    inventory = discover()
    assert [(device.id, device.index) for device in inventory.devices] == [(ids[1], 1)]
    assert inventory.notes[-1].endswith("GPU-gone does not identify exactly one device")


def test_listed_devices_are_not_probed(machine, admin_file):
    machine([], nvml_init_fault="crash")
    admin_file("devices:\n- {id: a, vendor: nvidia, memory: 16G}\n- {id: b, vendor: NVIDIA}")
    inventory = discover()
    assert [(d.id, d.index, d.memory_mib) for d in inventory.devices] == [
        ("a", 0, 16384),
        ("b", 1, None),
    ]
    assert inventory.notes == ()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("exlude: [0]", "line 1: exlude: no such key; did you mean exclude"),
        ("devices: [{id: a}]", "vendor"),
        ("devices: [{id: 'a:b', vendor: AMD}]", "the id 'a:b'"),
        ("devices: [{id: a, vendor: NVIDA}]", "must be NVIDIA, AMD or Intel"),
        ("exclude: {a: b}", "must be a list"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(admin_file, text, words):
    admin_file(text)
    with pytest.raises(DiscoveryError, match=words):
        discover()
