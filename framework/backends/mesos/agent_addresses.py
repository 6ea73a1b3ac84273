"""Where the agents listen, which a status update does not say."""

import threading
from collections.abc import Callable, Iterable

from gangline.framework.core.state.hosts import HostInfo


class AgentAddresses:
    """Thread-safe."""

    def __init__(self, ask_master: Callable[[], Iterable[HostInfo]]) -> None:
        self._ask_master = ask_master
        self._asking = threading.Lock()
        self._by_id: dict[str, str] = {}

    def note(self, hosts: Iterable[HostInfo]) -> None:
        self._by_id.update({host.id: f"{host.address}:{host.port}" for host in hosts})

    def known(self, agent_id: str) -> str | None:
        return self._by_id.get(agent_id)

    def find(self, agent_id: str) -> str:
        """Asks the master about an agent that no survey has shown yet. Raises OSError."""
        if agent_id not in self._by_id:
            with self._asking:  # One answer serves all who wait.
                if agent_id not in self._by_id:
                    self.note(self._ask_master())
        if address := self.known(agent_id):
            return address
        raise OSError(f"the master does not list the agent {agent_id}")
