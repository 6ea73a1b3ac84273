"""`gangline devices` against nvidia-smi."""

import platform

import pytest

from gpu import needs, nvidia_smi

pytestmark = pytest.mark.gpu


def nvidia_devices(inventory):
    return [device for device in inventory["devices"] if device["vendor"] == "NVIDIA"]


def test_discovery_agrees_with_nvidia_smi(site, gpus, found):
    inventory = site.json("devices")
    found(f"driver {gpus[0].driver_version}, CUDA {gpus[0].cuda_version}, {platform.platform()}")
    for gpu in gpus:
        found(f"{gpu.name}, {gpu.memory_mib} MiB, {gpu.pci_address}, {gpu.uuid}")
    for note in inventory["notes"]:
        found(f"note: {note}")

    devices = nvidia_devices(inventory)
    assert [device["parent"] or device["id"] for device in devices] == [
        gpu.uuid for gpu in gpus for _ in range(gpu.slices if gpu.mig else 1)
    ]
    for device in devices:
        gpu = gpus[device["index"]]
        assert (device["parent"] or device["id"]) == gpu.uuid
        assert device["problem"] is None
        assert device["pci_address"] == gpu.pci_address
        assert device["cuda"]["minor_number"] == gpu.minor_number
        assert device["cuda"]["driver_version"] == gpu.driver_version
        assert device["cuda"]["version"] == gpu.cuda_version
        assert device["cuda"]["ecc"] == gpu.ecc
        if not gpu.mig:
            assert device["name"] == gpu.name
            if gpu.memory_mib is not None:
                assert device["memory_mib"] == pytest.approx(gpu.memory_mib, abs=1)


@pytest.mark.gpu(needs=[needs.whole_gpus, needs.compute_capability])
def test_discovery_agrees_with_nvidia_smi_on_compute_capability(site, found):
    devices = nvidia_devices(site.json("devices"))
    capabilities = {device["id"]: device["cuda"]["compute_capability"] for device in devices}
    found(", ".join(map(str, capabilities.values())))
    assert capabilities == nvidia_smi.compute_capabilities()


@pytest.mark.gpu(needs=[needs.whole_gpus])
@pytest.mark.parametrize(
    ("api", "field"),
    [
        pytest.param("cuda", "multiprocessors", id="cuda"),
        pytest.param(
            "opencl", "compute_units", id="opencl", marks=pytest.mark.gpu(needs=[needs.opencl])
        ),
    ],
)
def test_discovery_merges_what_another_api_says_with_nvml(site, gpus, api, field, found):
    counts = [(device[api] or {}).get(field) for device in nvidia_devices(site.json("devices"))]
    found(f"{field}: {counts}")
    assert len(counts) == len(gpus)
    assert all(counts)


@pytest.mark.gpu(needs=[needs.two_gpus, needs.whole_gpus])
def test_discovery_agrees_with_nvidia_smi_on_links(site, uuids, found):
    matrix = []
    for device in nvidia_devices(site.json("devices")):
        kinds = {link["peer"]: link["kind"] for link in device["links"]} | {device["id"]: "X"}
        matrix.append([kinds.get(uuid) for uuid in uuids])
    found(f"from GPU 0: {matrix[0]}")
    assert matrix == nvidia_smi.links()
