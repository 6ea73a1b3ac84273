import subprocess
import sys
from dataclasses import replace

import pytest

from gangline.executor.environment import rank_environments
from support.executor import LAUNCH

SET_UP = """
ip link set lo up
for entry in docker0=172.17.0.1/16 nat0=10.0.2.15/24 private0=192.168.56.11/24; do
  ip link add ${entry%=*} type bridge && ip address add ${entry#*=} dev ${entry%=*}
done
"""
IB = "ip link add ib0 type veth peer name far && ip link set ib0 up\n"
CABLE = "ip link set far up; until ip link show ib0 | grep -q 'state UP'; do sleep 0.02; done\n"
ADDRESS = "ip address add 10.9.0.11/24 dev ib0\n"
CHOOSE = """
import sys
sys.path.append(sys.argv[1])
from dataclasses import replace
from gangline.executor.environment import rank_environments
from support.executor import LAUNCH
for address in sys.argv[2:]:
    env = rank_environments(replace(LAUNCH, address=address), [])[0]
    print(*map(env.get, ("GLOO_SOCKET_IFNAME", "HOROVOD_GLOO_IFACE", "NCCL_SOCKET_IFNAME")))
"""


@pytest.fixture
def choose(pytestconfig):
    """What Gloo, Horovod and NCCL are told for each agent's address, on a host set up so."""

    def run(set_up, *addresses):
        host = ["unshare", "--net", "--mount", "sh", "-ec", f'{SET_UP}{set_up}\nexec "$@"', "sh"]
        command = [sys.executable, "-Pc", CHOOSE, pytestconfig.rootpath / "tests", *addresses]
        return subprocess.check_output([*host, *command], text=True).splitlines()

    return run


@pytest.mark.root
def test_ranks_use_the_interface_that_has_the_agents_address(choose):
    """Gloo and NCCL may pick the wrong interface unless they are told (horovod#310)."""
    assert choose("", "192.168.56.11", "127.0.0.2", "203.0.113.9") == [
        "private0 private0 =private0",
        "lo lo =lo",
        "None None None",
    ]


@pytest.mark.root
@pytest.mark.parametrize(
    ("set_up", "nccl"),
    [
        (IB + CABLE + ADDRESS, "None"),
        (IB + ADDRESS, "=private0"),
        (IB + CABLE, "=private0"),
        ("mount -t tmpfs none /etc; echo NCCL_SOCKET_IFNAME=bond0 >/etc/nccl.conf", "None"),
    ],
    ids=["infiniband", "no cable", "no address", "site's file"],
)
def test_nccl_keeps_the_sites_choice_and_its_own_of_infiniband(choose, set_up, nccl):
    assert choose(set_up, "192.168.56.11") == [f"private0 private0 {nccl}"]


@pytest.mark.parametrize(
    ("file", "line", "env", "nccl"),
    [
        (".nccl.conf", "NCCL_SOCKET_IFNAME=bond0", {}, None),
        (".nccl.conf", "#NCCL_SOCKET_IFNAME=bond0", {}, "=lo"),
        (".nccl.conf", "NCCL_SOCKET_IFNAME=bond0", {"NCCL_CONF_FILE": "/dev/zero"}, "=lo"),
        ("job.conf", "NCCL_SOCKET_IFNAME=bond0", {"NCCL_CONF_FILE": "job.conf"}, None),
    ],
)
def test_the_users_nccl_file_beats_our_default(tmp_path, file, line, env, nccl):
    (tmp_path / file).write_text(f"NCCL_DEBUG=WARN\n{line}\n")
    launch = replace(
        LAUNCH, directory=str(tmp_path), inherited_env={"HOME": str(tmp_path)}, env=env
    )
    (rank,) = rank_environments(launch, []).values()
    assert (rank.get("NCCL_SOCKET_IFNAME"), rank["GLOO_SOCKET_IFNAME"]) == (nccl, "lo")
