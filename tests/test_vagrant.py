"""What can be checked of vagrant/ without booting a machine. tests/boot/ has the rest."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from gangline.localcluster.install import fetch_library
from support.installation import GANGLINE
from support.private_network import private_network
from support.waiting import until

NODES = {"master": "192.168.56.10", "gpu-1": "192.168.56.11", "gpu-2": "192.168.56.12"}


@pytest.mark.vagrant
def test_vagrant_accepts_the_vagrantfile(tmp_path, pytestconfig):
    folder = shutil.copytree(pytestconfig.rootpath / "vagrant", tmp_path / "vagrant")
    env = os.environ | {"VAGRANT_HOME": str(tmp_path / "home"), "VAGRANT_CHECKPOINT_DISABLE": "1"}
    said = subprocess.check_output(
        ["vagrant", "validate", "--ignore-provider"], cwd=folder, env=env
    )
    assert b"validated successfully" in said
    assert (folder / ".vagrant/mesos-secret").stat().st_mode & 0o077 == 0
    subprocess.run(["bash", "-n", folder / "provision.sh"], check=True)


@pytest.fixture
def namespaces():
    with private_network(NODES) as names:
        yield names


@pytest.mark.root
def test_the_roles_run_a_gang_across_three_addresses(namespaces, tmp_path, pytestconfig):
    role = pytestconfig.rootpath / "vagrant/role.sh"
    fetch_library()

    def on(node, *command, **options):
        env = os.environ | {
            "NODE_NAME": node,
            "NODE_ADDRESS": NODES[node],
            "MASTER_ADDRESS": NODES["master"],
            "NODE_STATE": str(tmp_path / node),
            "MESOS_SECRET": "made-up",
            "GANGLINE_HOME": str(tmp_path / "home"),
            "PATH": f"{os.path.dirname(GANGLINE)}:{os.environ['PATH']}",
        }
        inside = ["ip", "netns", "exec", namespaces[node], *command]
        return subprocess.Popen(inside, env=env, cwd=tmp_path, text=True, **options)

    def gangline(*arguments):
        with on("master", GANGLINE, *arguments, stdout=subprocess.PIPE) as client:
            printed = client.communicate(timeout=200)[0]
        assert client.returncode == 0, printed
        return printed

    for node in NODES:
        assert on(node, role, "prepare").wait() == 0
    with contextlib.ExitStack() as daemons:

        def start(node, name):
            process = daemons.enter_context(on(node, role, name))
            daemons.callback(process.kill)
            return process

        for node in NODES:
            start(node, "master" if node == "master" else "agent")
        scheduler = start("master", "scheduler")
        while not (tmp_path / "home/url").exists():  # as systemd restarts it
            until(lambda it=scheduler: it.poll() is not None or (tmp_path / "home/url").exists())
            scheduler = scheduler if scheduler.poll() is None else start("master", "scheduler")
        trained = gangline(
            *f"run --gpus 4 -- {sys.executable} -Pm gangline.cli.demo.rank train opencl".split()
        )
        script = "echo $MASTER_ADDR $GLOO_SOCKET_IFNAME $(ip -4 -br address show eth1)"
        rows = [
            row.split()
            for row in gangline("run", "--hosts", "2", "--", "sh", "-c", script).splitlines()
        ]
    assert trained.count("computes on cpu-") == 4
    assert "step 60" in trained
    own = {row[0]: row[-1].removesuffix("/24") for row in rows}
    assert sorted(own.values()) == [NODES["gpu-1"], NODES["gpu-2"]]
    assert {tuple(row[1:3]) for row in rows} == {(own["[0]"], "eth1")}
