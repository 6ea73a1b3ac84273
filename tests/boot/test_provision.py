"""vagrant/provision.sh and its unit, on the Vagrantfile's three machines."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.booted import SOURCE, booted
from support.waiting import until

pytestmark = [pytest.mark.boot, pytest.mark.root, pytest.mark.timeout(1200)]

NODES = {"master": "192.168.56.10", "gpu-1": "192.168.56.11", "gpu-2": "192.168.56.12"}
TRAIN = "gangline run --gpus 4 -- /opt/gangline/bin/python -m gangline.cli.demo.rank train opencl"


def provision(*machines):
    def one(machine):
        arguments = f"{machine.name} {NODES[machine.name]} {NODES['master']}"
        machine.install(f"MESOS_SECRET=made-up {SOURCE}/vagrant/provision.sh {arguments}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(one, machines))


@pytest.fixture(scope="module")
def machines(image, tmp_path_factory):
    with booted(image, tmp_path_factory.mktemp("vagrant"), NODES) as machines:
        for machine in machines:
            machine.run(f"useradd --create-home vagrant; chown --recursive vagrant: {SOURCE}")
        provision(*machines)
        await_scheduler(machines[0])
        yield machines


def await_scheduler(master):
    until(lambda: master.succeeds("gangline list", "vagrant"), timeout_s=120)


@contextlib.contextmanager
def undisturbed_gang(master, *agents):
    """A gang runs on both agents throughout the block, and then succeeds at its first attempt."""
    script = "echo started; until rm finish 2>/dev/null; do sleep 0.2; done"
    job = master.run(f"gangline submit --hosts 2 -- sh -c '{script}'", "vagrant").split()[0]
    until(lambda: master.run(f"gangline logs {job}", "vagrant").count("started") == 2, 120)
    try:
        yield
    finally:
        for agent in agents:
            agent.run("touch finish", "vagrant")
    await_scheduler(master)
    master.run(f"gangline wait {job}", "vagrant")
    assert len(master.json(f"gangline status {job}", "vagrant")["attempts"]) == 1


def assert_a_gang_trains(master):
    printed = master.run(TRAIN, "vagrant")
    assert len(re.findall(r"computes on cpu-\d, OpenCL device", printed)) == 4
    assert "step 60" in printed


def test_a_gang_runs_kernels_on_both_agents(machines):
    assert_a_gang_trains(machines[0])


@pytest.mark.parametrize("role", ["agent", "scheduler", "master"])
def test_a_gang_survives_the_restart_of(machines, role):
    master, agent, _ = machines
    machine, unit = agent if role == "agent" else master, f"gangline-node@{role}"
    before = machine.unit(unit, "MainPID")
    with undisturbed_gang(*machines):
        machine.run(f"systemctl restart {unit}")
    assert machine.unit(unit, "MainPID") not in (before, "0")


def test_provisioning_again_disturbs_no_job(machines):
    master, agent, _ = machines
    with undisturbed_gang(*machines):
        provision(master, agent)
    assert_a_gang_trains(master)


def test_the_cluster_returns_after_a_reboot(machines):
    master = machines[0]
    job = master.run("gangline submit -- true", "vagrant").split()[0]
    master.run(f"gangline wait {job}", "vagrant")
    for machine in machines:
        machine.reboot()
    await_scheduler(master)
    assert master.json(f"gangline status {job}", "vagrant")["state"] == "succeeded"
    assert_a_gang_trains(master)
