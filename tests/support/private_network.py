"""Network namespaces on one bridge, with no way out. Needs root and iproute2."""

import contextlib
import os
import subprocess

import psutil

from support.waiting import until


@contextlib.contextmanager
def private_network(addresses):
    """Give each host its address on `eth1`, and yield the name of each host's namespace."""
    names = {host: f"gangline-{os.getpid()}-{host}" for host in addresses}
    hub = next(iter(names.values()))
    with contextlib.ExitStack() as cleanup:
        for host, name in names.items():
            _ip(f"netns add {name}")
            cleanup.callback(_ip, f"netns delete {name}")
            cleanup.callback(until, lambda name=name: _kill_all_in(name))
            if name == hub:
                _ip(f"-n {hub} link add eth1 type bridge")
            else:
                _ip(f"-n {hub} link add {host} type veth peer name eth1 netns {name}")
                _ip(f"-n {hub} link set {host} master eth1 up")
            _ip(f"-n {name} address add {addresses[host]}/24 dev eth1")
            for interface in ("lo", "eth1"):
                _ip(f"-n {name} link set {interface} up")
        yield names


def _ip(line):
    return subprocess.check_output(["ip", *line.split()], text=True)


def _kill_all_in(namespace):
    pids = _ip(f"netns pids {namespace}").split()
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).kill()
    return not pids
