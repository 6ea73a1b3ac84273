"""Ids are unique, and stay what agents' gpu_ids and cordons already hold."""

import re

from hypothesis import given
from hypothesis import strategies as st

from gangline.discovery import Device, OpenCL, discover
from gangline.discovery.devices import find_device
from gangline.discovery.merging import merge
from support.gpus import amd, mi300a

PLATFORMS = ("rusticl", "AMD APP", "Intel Graphics", "Intel Graphics", "ARM")


@st.composite
def reports(draw):
    """What the platforms of one machine list. Values are few, so that they often collide."""
    device = st.fixed_dictionaries(
        {
            "vendor": st.sampled_from(["AMD", "Intel", "ARM", "Arm", "?"]),
            "type": st.sampled_from(["gpu", "gpu", "accelerator"]),
            "uuid": st.sampled_from([None, None, "0a-1", "0a-2"]),
            "pci_address": st.sampled_from([None, "0000:02:00.0", "0001:02:00.0"]),
        }
    )
    return [
        Device(
            name="card",
            opencl=OpenCL(platform=name, platform_selector="", platform_index=p, device_index=n),
            **fields,
        )
        for p, name in enumerate(PLATFORMS)
        for n, fields in enumerate(draw(st.lists(device, max_size=3)))
    ]


@given(reports())
def test_every_id_is_valid_in_mesos_and_finds_its_own_device(reports):
    devices = merge(reports)
    assert [find_device(devices, device.id) for device in devices] == devices
    assert all(re.fullmatch(r"[\w./-]+", device.id, re.ASCII) for device in devices)


@given(reports())
def test_a_uuid_or_else_an_address_that_no_other_device_has_is_the_id(reports):
    devices = merge(reports)
    uuids, addresses = [d.uuid for d in devices], [d.pci_address for d in devices]
    for device in devices:
        if device.uuid and uuids.count(device.uuid) == 1:
            assert device.id == device.uuid
        elif device.pci_address and addresses.count(device.pci_address) == 1:
            assert device.id == f"pci-{device.pci_address.replace(':', '-')}"


def test_gpus_that_differ_only_in_pci_domain(machine, monkeypatch):
    gpus = machine([mi300a(domain) for domain in range(4)])
    monkeypatch.setenv("PYTHONPATH", gpus.with_kfd())
    assert [(d.id, d.pci_address, d.index) for d in discover().devices] == [
        (f"pci-000{n}-02-00.0", f"000{n}:02:00.0", n) for n in range(4)
    ]


def test_a_domain_that_cannot_be_known_is_not_guessed(machine):
    machine([mi300a(0), mi300a(1), amd(3)])
    assert [(d.id, d.pci_address) for d in discover().devices] == [
        ("amd-gpu-0", None),
        ("amd-gpu-1", None),
        ("pci-0000-03-00.0", "0000:03:00.0"),
    ]


def test_learning_the_domain_does_not_change_an_id_that_was_unique(machine, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", machine([amd(3, domain=0xA)]).with_kfd())
    (device,) = discover().devices
    assert (device.id, device.pci_address) == ("pci-0000-03-00.0", "000a:03:00.0")
