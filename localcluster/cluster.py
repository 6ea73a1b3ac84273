"""Start and stop the local cluster."""

import base64
import contextlib
import http.client
import json
import os
import secrets
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil

from gangline.discovery.cpus import cpu_device_id
from gangline.localcluster.daemon import FOLDER_VARIABLE, Daemon, reserved_port
from gangline.localcluster.install import LocalClusterError, fetch_library, write_commands

_PRINCIPAL = "gangline"
_FIRST_TASK_PORT, _PORTS_PER_AGENT = 21000, 200  # below Linux's ephemeral ports
_START_TIMEOUT_S = 120


@dataclass(frozen=True)
class Agent:
    """What an agent advertises. Nothing checks it against the machine."""

    gpus: int = 1
    cpus: float = 8
    memory_mib: int = 16384
    gpu_ids: Sequence[str] = ()
    flags: dict[str, str] = field(default_factory=dict)
    executor_env: dict[str, str] = field(default_factory=dict)
    wrapper: Sequence[str] = ()
    """A command prefix. It receives the agent's command line and must finally exec it."""


def cpu_agents(gpus: Sequence[int]) -> list[Agent]:
    """Agents that divide this machine's CPU devices. Each advertises its own in `gpu_ids`."""
    ids = (cpu_device_id(index) for index in range(sum(gpus)))
    return [
        Agent(
            gpus=count,
            cpus=4 * max(count, 2),
            memory_mib=8192 * max(count, 2),
            gpu_ids=[next(ids) for _ in range(count)],
            executor_env={"GANGLINE_CPU_DEVICES": str(sum(gpus))},
        )
        for count in gpus
    ]


class LocalCluster:
    """Masters and agents that listen on loopback and keep all their files in `folder`.

    Their HTTP APIs require the credential in `credential_file`, because anyone who can register a
    framework can run commands as the user who started the cluster.
    """

    def __init__(
        self,
        folder: Path,
        agents: Sequence[Agent],
        *,
        port: int = 0,
        master_flags: dict[str, str] | None = None,
        zookeeper: str | None = None,
    ) -> None:
        """If `zookeeper` (a zk:// URL) is given, the cluster has three masters instead of one."""
        self.folder = folder.absolute()
        self.credential_file = self.folder / "credential"
        self._secret = secrets.token_urlsafe()
        self._credentials = self.folder / "credentials.json"
        flags = (master_flags or {}) | ({"zk": zookeeper, "quorum": "2"} if zookeeper else {})
        self._port_claims = contextlib.ExitStack()
        ports = [port or self._claim_port()]
        if zookeeper:
            ports += [self._claim_port(), self._claim_port()]
        self.masters = [self._master(n, each, flags) for n, each in enumerate(ports, 1)]
        self.master = self.masters[0]
        """The leading master, as found by the most recent `call`."""
        self.address = zookeeper or self.master.address
        self.agents = [self._agent(number, agent) for number, agent in enumerate(agents, 1)]

    def __enter__(self) -> Self:
        library = fetch_library()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_commands(self.folder / "bin", library)
        credential = {"principal": _PRINCIPAL, "secret": self._secret}
        for path, content in (
            (self.credential_file, credential),
            (self._credentials, {"credentials": [credential]}),
        ):
            path.touch(0o600)
            path.write_text(json.dumps(content))
        try:
            for master in self.masters:
                master.start()
            self.wait_for_agents(0)
            for agent in self.agents:
                agent.start()
            self.wait_for_agents(len(self.agents))
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Kill the daemons and also their executors, which would otherwise keep running."""
        for daemon in (*self.agents, *self.masters):
            daemon.kill_with_descendants()
        while survivors := self._sandboxed_processes():
            for process in survivors:
                with contextlib.suppress(psutil.NoSuchProcess):  # It has already exited.
                    process.kill()
            time.sleep(0.01)
        self._port_claims.close()

    def check(self) -> None:
        for daemon in (*self.masters, *self.agents):
            daemon.check()

    def call(self, kind: str, **arguments: object) -> Any:
        """Call the leading master's operator API. Raises OSError."""
        for other in self.masters:
            if other is not self.master:
                with contextlib.suppress(OSError):  # It is down, or does not lead.
                    return self._call(kind, arguments)
                self.master = other
        return self._call(kind, arguments)

    def _call(self, kind: str, arguments: dict[str, object]) -> Any:
        body = {"type": kind, **({kind.lower(): arguments} if arguments else {})}
        login = base64.b64encode(f"{_PRINCIPAL}:{self._secret}".encode()).decode()
        headers = {"Content-Type": "application/json", "Authorization": f"Basic {login}"}
        connection = http.client.HTTPConnection(self.master.address, timeout=10)
        with contextlib.closing(connection):
            connection.request("POST", "/api/v1", json.dumps(body), headers)
            response = connection.getresponse()
            reply = response.read()
        if response.status >= 300:
            raise OSError(f"{kind} gave HTTP {response.status}: {reply.decode(errors='replace')}")
        return json.loads(reply)[kind.lower()] if reply else None

    def wait_for_agents(self, count: int) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while time.monotonic() < deadline:
            self.check()
            with contextlib.suppress(OSError):  # The master is not up yet.
                if sum(a["active"] for a in self.call("GET_AGENTS").get("agents", [])) >= count:
                    return
            time.sleep(0.02)
        raise LocalClusterError(f"Mesos did not start within {_START_TIMEOUT_S} s")

    def _sandboxed_processes(self) -> list[psutil.Process]:
        """The processes that this cluster's agents started, even if the agent has been killed."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):  # It has exited, or is another user's.
                env = process.environ()
                folder = env.get("MESOS_SANDBOX") or env.get(FOLDER_VARIABLE, "")
                if folder.startswith(f"{self.folder}/"):
                    found += [process, *process.children(recursive=True)]
        return found

    def _master(self, number: int, port: int, extra_flags: dict[str, str]) -> Daemon:
        flags = {
            "credentials": str(self._credentials),
            "authenticate_frameworks": "true",
            "authenticate_http_frameworks": "true",
            "http_framework_authenticators": "basic",
            "authenticate_http_readonly": "true",
            "authenticate_http_readwrite": "true",
        }
        command = [str(self.folder / "bin" / "mesos-master")]
        return Daemon(command, self.folder / f"master-{number}", port, flags | extra_flags)

    def _claim_port(self) -> int:
        return self._port_claims.enter_context(reserved_port())

    def _claim_task_ports(self) -> int:
        """The first of a range of ports that no other local cluster's agent offers.

        The claim is a UDP socket on that port, which is in no TCP listener's way.
        """
        claim = self._port_claims.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        for port in range(_FIRST_TASK_PORT, 2**16 - _PORTS_PER_AGENT, _PORTS_PER_AGENT):
            with contextlib.suppress(OSError):  # It is taken.
                claim.bind(("127.0.0.1", port))
                return port
        raise LocalClusterError("no range of ports is left for another agent")

    def _agent(self, number: int, agent: Agent) -> Daemon:
        name = f"gpu-{number}"
        first_port = self._claim_task_ports()
        resources = (
            f"gpus:{agent.gpus};cpus:{agent.cpus};mem:{agent.memory_mib};disk:1024;"
            f"ports:[{first_port}-{first_port + _PORTS_PER_AGENT - 1}]"
        )
        if agent.gpu_ids:
            resources += f";gpu_ids:{{{','.join(agent.gpu_ids)}}}"
        executor_env = {
            "PATH": os.defpath,
            "GANGLINE_RUNTIME_DIR": str(self.folder / f"{name}.devices"),
            **agent.executor_env,
        }
        flags = {
            "master": self.address,
            "hostname": name,
            "resources": resources,
            "executor_environment_variables": json.dumps(executor_env),
            "switch_user": "false",
            "registration_backoff_factor": "10ms",
            "http_credentials": str(self._credentials),
            "authenticate_http_readonly": "true",
            "authenticate_http_readwrite": "true",
        }
        command = [*agent.wrapper, str(self.folder / "bin" / "mesos-agent")]
        return Daemon(command, self.folder / name, self._claim_port(), flags | agent.flags)
