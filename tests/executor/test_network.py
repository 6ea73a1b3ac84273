import subprocess
import sys

import pytest

SET_UP = """
ip link set lo up
for entry in docker0=172.17.0.1/16 nat0=10.0.2.15/24 private0=192.168.56.11/24; do
  ip link add ${entry%=*} type bridge && ip address add ${entry#*=} dev ${entry%=*}
done
exec "$@"
"""
CHOOSE = """
from dataclasses import replace
from gangline.executor.environment import rank_environments
from support.executor import LAUNCH
for address in ("192.168.56.11", "127.0.0.2", "203.0.113.9"):
    env = rank_environments(replace(LAUNCH, address=address), [])[0]
    print({env.get(k) for k in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HOROVOD_GLOO_IFACE")})
"""


@pytest.mark.root
def test_ranks_use_the_interface_that_has_the_agents_address(pytestconfig):
    """Gloo and NCCL may pick the wrong interface unless they are told (horovod#310)."""
    command = ["unshare", "--net", "sh", "-ec", SET_UP, "sh", sys.executable, "-Pc", CHOOSE]
    program = f"import sys; sys.path.append('{pytestconfig.rootpath}/tests')\n{command.pop()}"
    chosen = subprocess.check_output([*command, program], text=True)
    assert chosen.split() == ["{'private0'}", "{'lo'}", "{None}"]
