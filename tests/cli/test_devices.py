import json

import pytest

from gangline.discovery import Inventory
from gangline.discovery.doctor import examine
from support.gpus import NO_PLATFORMS, dgx1, nvidia
from support.installation import GANGLINE


def test_topology(machine, site):
    printed = site.run("devices", "--topology", env=machine(dgx1()).env).stdout
    assert "GPU1 NV1 X NV2 NV1 SYS NV2 SYS SYS 0" in " ".join(printed.split())


def test_json(machine, site):
    (device,) = json.loads(site.run("devices", "--json", env=machine([nvidia(1)]).env).stdout)[
        "devices"
    ]
    assert {"id", "name", "vendor", "type", "memory_mib", "opencl", "cuda"} <= device.keys()
    assert device["opencl"]["global_memory_bytes"] == 40 << 30


def test_mesos_attributes_hold_for_every_device(machine, site):
    gpus = machine([nvidia(1, "Tesla T4", 15360, compute_units=40), nvidia(2, "A100")])
    assert site.run("devices", "--format", "mesos", env=gpus.env).stdout.split()[:2] == [
        f"--resources=gpus:2;gpu_ids:{{{','.join(gpus.ids)}}}",
        "--attributes=gpu_vendor:NVIDIA;gpu_model:A100/Tesla_T4;gpu_compute_units:40;"
        "gpu_global_memory_mib:15360;gpu_local_memory_bytes:49152",
    ]


@pytest.mark.parametrize(("visible", "addresses"), [("gang", ["0", "1"]), ("all", ["1", "2"])])
def test_spark_is_told_the_jobs_gpus_as_the_job_numbers_them(machine, site, visible, addresses):
    env = machine([nvidia(1, "T4"), nvidia(2), nvidia(3)]).env
    job = ("--gpus", 2, "--per-host", "--require", "model~A100", "--visible", visible)
    printed = site.run("run", *job, "--", GANGLINE, "devices", "--format", "spark", env=env).stdout
    assert json.loads(printed.removeprefix("[0] ")) == {"name": "gpu", "addresses": addresses}


def test_doctor_runs_a_kernel_on_each_device(site):
    report = site.run("doctor", "--cpu-devices", 2).stdout
    assert report.count("ran a kernel") == 2


@pytest.mark.parametrize(
    ("host", "cause", "cure"),
    [
        ({"nvml_init_fault": 18}, "have different versions", "reboot"),
        ({"nvml_init_fault": 9}, "module is not loaded", "modprobe nvidia"),
        ({}, "could not run a kernel", "cordon it"),
    ],
)
def test_doctor_names_the_cause_and_the_cure(machine, site, host, cause, cure):
    env = machine([nvidia(1)], **host).env | {"POCL_DEVICES": "none"}  # Its kernel takes seconds.
    report = site.run("doctor", "--json", env=env, code=1).stdout
    assert any(cause in f["what"] and cure in f["cure"] for f in json.loads(report)["findings"])


def test_doctor_names_a_missing_icd(machine, site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_PLATFORMS)
    env = machine([nvidia(1)]).env | {"PYTHONPATH": str(tmp_path)}
    assert "/etc/OpenCL/vendors" in site.run("doctor", env=env).stdout


def test_doctor_names_denied_nodes():
    finding = next(examine(Inventory(denied_nodes=("/dev/nvidia0",))))
    assert (finding.verdict, finding.what) == ("problem", "this user is denied /dev/nvidia0")
