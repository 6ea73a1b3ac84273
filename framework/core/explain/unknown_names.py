"""Warn of a requirement that names an attribute or a host that the cluster does not have.

A misspelt name would otherwise pass unnoticed, since every agent meets `attr.rakc!=r1`.
"""

from collections.abc import Iterator

from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.device_matching import host_names, is_about_agent
from gangline.spec.requirements import ATTRIBUTE, HOST, parse_requirement


class UnknownNames:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._version: int | None = None
        self._attributes: set[str] = set()
        self._hosts: set[str] = set()

    def warnings(self, demand: Demand) -> Iterator[str]:
        for text in filter(is_about_agent, (*demand.require, *demand.prefer)):
            self._refresh()
            if not self._hosts:
                return  # No agent has been heard of yet, so no name can be judged.
            requirement = parse_requirement(text)
            name = requirement.key.removeprefix(ATTRIBUTE)
            if requirement.key != HOST and name not in self._attributes:
                hint = f"; for an agent's name, write {HOST}" if name.startswith(HOST) else ""
                yield f"{text}: no agent has the attribute {name}{hint}"
            elif requirement.key == HOST and requirement.comparison == "=":
                unknown = (value for value in requirement.values if value not in self._hosts)
                yield from (f"{text}: no active agent is named {value}" for value in unknown)

    def _refresh(self) -> None:
        if self._version != self._cluster.version:
            self._version = self._cluster.version
            active = [host for host in self._cluster.hosts.values() if host.active]
            self._attributes = {name for host in active for name in host.info.attributes}
            self._hosts = {name for host in active for name in host_names(host.name)}
