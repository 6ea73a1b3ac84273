"""What Gangline assumes of NVIDIA's drivers, and what its stand-in drivers therefore imitate."""

import json
import subprocess

import pytest

from gpu import cgroup, needs
from gpu.asking import ask
from support.installation import GANGLINE

pytestmark = pytest.mark.gpu(needs=[needs.whole_gpus])
each_api = pytest.mark.parametrize(
    "api", ["cuda", pytest.param("opencl", marks=pytest.mark.gpu(needs=[needs.opencl]))]
)
in_a_cgroup = pytest.mark.gpu(needs=[needs.devices_cgroup])
_UNKNOWN_UUID = "GPU-00000000-0000-0000-0000-000000000001"


@pytest.fixture
def check_masks(api, uuids, found):
    """Check that under each mask the API lists the GPUs with these nvidia-smi indices."""

    def check(expected):
        listed = {}
        for mask in expected:
            listed[mask] = [uuids.index(u) if u in uuids else u for u in ask(api, mask=mask)]
            found(f"CUDA_VISIBLE_DEVICES={mask} shows GPUs {listed[mask]}")
        assert listed == expected

    return check


@pytest.fixture
def without_gpu_0(gpus):
    with cgroup.denying(gpus[0].node) as group:
        yield group


@pytest.mark.gpu(needs=[needs.opencl])
def test_opencl_gives_the_same_uuids_as_nvml(found):
    opencl, nvml = ask("opencl"), ask("nvml")
    found(f"OpenCL: {opencl}")
    found(f"NVML:   {nvml}")
    assert sorted(opencl) == sorted(nvml)


@each_api
def test_the_driver_obeys_a_mask_of_indices(check_masks, gpus):
    last = len(gpus) - 1
    check_masks({str(last): [last], str(last + 1): [], "": []})


@each_api
def test_the_driver_obeys_a_mask_of_uuids(check_masks, uuids):
    check_masks({uuids[-1]: [len(uuids) - 1], _UNKNOWN_UUID: []})


@each_api
@pytest.mark.gpu(needs=[needs.two_gpus])
def test_the_driver_lists_gpus_in_the_masks_order(check_masks, uuids):
    check_masks({"0,1": [0, 1], "1,0": [1, 0], f"{uuids[1]},{uuids[0]}": [1, 0]})


@in_a_cgroup
def test_access_reports_a_cgroups_denial_as_open_does(gpus, without_gpu_0, found):
    node = gpus[0].node
    outside, inside = ask("node", node), ask("node", node, cgroup=without_gpu_0)
    found(f"{node} outside: {outside}")
    found(f"{node} denied by cgroups v{without_gpu_0.version}: {inside}")
    assert outside == {"access": "allowed", "open": "allowed"}
    assert inside == {"access": "EPERM", "open": "EPERM"}


@in_a_cgroup
def test_nvml_omits_a_denied_gpu_or_refuses_its_handle(uuids, without_gpu_0, found):
    listed = ask("nvml", cgroup=without_gpu_0)
    found(f"with GPU 0 of {len(uuids)} denied by cgroups v{without_gpu_0.version}: {listed}")
    assert listed in (uuids[1:], ["NVMLError_NoPermission", *uuids[1:]])


def discovered_in(group, site):
    command = [*group.prefix, GANGLINE, "devices", "--json"]
    inventory = json.loads(subprocess.check_output(command, env=site.env, timeout=120))
    return inventory, [device for device in inventory["devices"] if device["vendor"] == "NVIDIA"]


@in_a_cgroup
def test_discovery_leaves_out_a_denied_gpu(site, gpus, uuids, without_gpu_0, found):
    inventory, devices = discovered_in(without_gpu_0, site)
    found(f"denied: {inventory['denied_nodes']}, notes: {inventory['notes']}")
    assert [device["id"] for device in devices] == uuids[1:]
    assert gpus[0].node in inventory["denied_nodes"]


@in_a_cgroup
@pytest.mark.gpu(needs=[needs.two_gpus])
def test_discovery_renumbers_the_permitted_gpus_as_cuda_does(site, without_gpu_0, found):
    _, (first, *_) = discovered_in(without_gpu_0, site)
    selected = ask("cuda", mask=str(first["index"]), cgroup=without_gpu_0)
    found(f"index {first['index']} is {first['id']} to discovery, and {selected} to CUDA")
    assert selected == [first["id"]]
