"""Real agents under Mesos's cgroups isolators, on a machine with no GPU."""

import contextlib
import os
import subprocess
from pathlib import Path

from gangline.localcluster.cluster import Agent
from support.installation import GANGLINE
from support.waiting import until

_ISOLATED = str(Path(__file__).with_name("isolated.sh"))
CONTROLLERS = ("cpu", "cpuacct", "devices", "freezer", "memory")


@contextlib.contextmanager
def own_cgroup_tree():
    """Agent flags for a cgroup tree of the test's own, which is removed afterwards."""
    name = f"gangline-test-{os.getpid()}"
    try:
        yield {"launcher": "linux", "cgroups_root": name, "systemd_enable_support": "false"}
    finally:
        for kind in CONTROLLERS:
            remove = ["find", f"/sys/fs/cgroup/{kind}/{name}", "-depth", "-type", "d", "-delete"]
            until(
                lambda remove=remove: not os.path.exists(remove[1]) or not subprocess.call(remove)
            )


def isolated_agent(machine, flags):
    """An agent with the flags that `devices --format mesos --isolator` prints on its machine."""
    wrapper = ["unshare", "--mount", "--propagation", "private", _ISOLATED, str(len(machine.ids))]
    wrapper += ["env", *(f"{name}={value}" for name, value in machine.env.items())]
    command = [*wrapper, GANGLINE, "devices", "--format", "mesos", "--isolator"]
    printed = subprocess.check_output(command, text=True)
    advised = dict(line.removeprefix("--").split("=", 1) for line in printed.split())
    advised["resources"] += ";cpus:16;mem:32768;ports:[20200-20399]"
    return Agent(flags=advised | flags, executor_env=machine.env, wrapper=wrapper)
