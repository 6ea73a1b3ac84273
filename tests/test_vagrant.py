"""What can be checked of vagrant/ with no VM."""

import contextlib
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from gangline.localcluster.install import fetch_library
from support.installation import GANGLINE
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


def ip(line):
    return subprocess.check_output(["ip", *line.split()], text=True)


def kill_all_in(namespace):
    pids = ip(f"netns pids {namespace}").split()
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).kill()
    return not pids


@pytest.fixture
def namespaces():
    """Joined by a bridge in the master's. They have no way out."""
    names = {node: f"gangline-{os.getpid()}-{node}" for node in NODES}
    hub = names["master"]
    with contextlib.ExitStack() as cleanup:
        for node, name in names.items():
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
            cleanup.callback(until, lambda name=name: kill_all_in(name))
            if name == hub:
                ip(f"-n {hub} link add eth1 type bridge")
            else:
                ip(f"-n {hub} link add {node} type veth peer name eth1 netns {name}")
                ip(f"-n {hub} link set {node} master eth1 up")
            ip(f"-n {name} address add {NODES[node]}/24 dev eth1")
            for interface in ("lo", "eth1"):
                ip(f"-n {name} link set {interface} up")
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
