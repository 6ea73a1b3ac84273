"""All the agents, with indices that spare placement a look at every one of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from gangline.discovery import Inventory
from gangline.framework.core.state import device_matching
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host, HostInfo, Offer
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.resources import NOTHING, Resources
from gangline.protocol.api_types import Cordon

_Key = TypeVar("_Key", bound=Hashable)


class Index(Generic[_Key]):
    """Hosts grouped by a key, each group in the order in which they joined it."""

    def __init__(self) -> None:
        self.groups: defaultdict[_Key, dict[str, Host]] = defaultdict(dict)
        self._keys: dict[str, _Key] = {}

    def put(self, host: Host, key: _Key | None) -> bool:
        """None removes the host. Returns whether anything changed."""
        old = self._keys.get(host.info.id)
        if old == key:
            return False
        if old is not None:
            del self._keys[host.info.id], self.groups[old][host.info.id]
            if not self.groups[old]:
                del self.groups[old]
        if key is not None:
            self._keys[host.info.id] = key
            self.groups[key][host.info.id] = host
        return True


class GpuIndex(Index[int]):
    gpus = 0

    def put(self, host: Host, key: int | None) -> bool:
        self.gpus += (key or 0) - self._keys.get(host.info.id, 0)
        return super().put(host, key)

    def ascending(self, least: int) -> Iterator[Host]:
        for gpus in sorted(self.groups):
            if gpus >= least:
                yield from self.groups[gpus].values()

    def descending(self, least: int = 0) -> Iterator[Host]:
        for gpus in sorted(self.groups, reverse=True):
            if gpus >= least:
                yield from self.groups[gpus].values()


class Cluster:
    def __init__(self, probe_hosts: bool) -> None:
        self.hosts: dict[str, Host] = {}
        self.unprobed: dict[str, Host] = {}
        self.cordons: dict[str, dict[str | None, str]] = {}
        """By host name, which outlasts an agent's id."""
        self.surveyed = False
        self.kinds: Index[Hashable] = Index()
        self.by_offered = GpuIndex()
        self.racks: dict[str, GpuIndex] = {}
        """As `by_offered`, for each value of the `rack` attribute that has offers."""
        self.by_expected = GpuIndex()
        self.limited_tasks = 0
        """How many have a time limit."""
        self.version = 0
        """Rises when the answer to "what could this cluster hold?" may have changed."""
        self._offer_hosts: dict[str, Host] = {}
        self._probe_hosts = probe_hosts
        self._inventories: dict[str, tuple[Inventory, bool]] = {}

    def survey(self, infos: tuple[HostInfo, ...]) -> None:
        self.surveyed = True
        for host_id in self.hosts.keys() - {info.id for info in infos}:
            if not self.hosts[host_id].offers:  # An offer is newer news than a survey.
                self.lose(host_id)
        for info in infos:
            host = self.host(info)
            size = info.total or NOTHING
            if not size.covers(host.offered):
                size = size.at_least(host.offered)
            if host.info != info or host.size != size or not host.active:
                host.info, host.size = info, size
                host.expected_gpus = min(host.expected_gpus, size.gpus)
                self._activate(host)

    def representatives(self, demand: Demand) -> list[tuple[Host, int]]:
        """One of each set of active hosts that are alike to the demand, with the set's size."""
        groups = self.kinds.groups.values()
        if device_matching.names_hosts(demand):
            return [(host, 1) for hosts in groups for host in hosts.values()]
        return [(next(iter(hosts.values())), len(hosts)) for hosts in groups]

    def host(self, info: HostInfo) -> Host:
        return self.hosts.get(info.id) or self.hosts.setdefault(info.id, Host(info))

    def lose(self, host_id: str) -> None:
        if host := self.hosts.get(host_id):
            host.active = False
            self.unprobed.pop(host_id, None)
            self.release(host)
            self.reclassify(host)
            if not host.tasks:
                del self.hosts[host_id]

    def learn(self, host_id: str, inventory: Inventory, isolated: bool) -> None:
        self._inventories[host_id] = (inventory, isolated)
        if host := self.hosts.get(host_id):
            host.inventory, host.isolated, host.awaits_probe = inventory, isolated, False
            self.reclassify(host)

    def want_probe(self, host: Host) -> None:
        if self._probe_hosts and host.active and host.size.gpus:
            self.unprobed[host.id] = host

    def stop_awaiting_probe(self, host: Host) -> None:
        if host.awaits_probe:
            host.awaits_probe = False
            self.reclassify(host)

    def set_cordon(self, cordon: Cordon, lifted: bool = False) -> None:
        reasons = self.cordons.setdefault(cordon.host, {})
        reasons[cordon.device] = cordon.reason
        if lifted:
            del reasons[cordon.device]
        if not reasons:
            del self.cordons[cordon.host]
        for host in self.hosts.values():
            if host.name == cordon.host:
                self.reclassify(host)
                if lifted:  # A repair may have changed its devices.
                    self.want_probe(host)

    def all_cordons(self) -> list[Cordon]:
        return [
            Cordon(host=host, device=device, reason=reason)
            for host, reasons in self.cordons.items()
            for device, reason in reasons.items()
        ]

    def add_offer(self, offer: Offer) -> Host:
        host = self._offer_hosts[offer.id] = self.host(offer.host)
        host.offers[offer.id] = offer.resources
        host.offered += offer.resources
        host.maintenance = offer.maintenance
        host.expected_gpus = host.offered.gpus
        if host.info.total is None:
            host.info = offer.host
            self._grow(host, host.offered + host.ours)
        elif not host.size.covers(host.offered):  # The agent has grown since the last survey.
            self._grow(host, host.offered)
        if not host.active:
            self._activate(host)
        self.reindex(host)
        return host

    def rescind(self, offer_id: str) -> None:
        if host := self._offer_hosts.pop(offer_id, None):
            del host.offers[offer_id]
            host.offered = sum(host.offers.values(), NOTHING)
            self.reindex(host)

    def release(self, host: Host) -> tuple[str, ...]:
        """Forget a host's offers, and return their ids to be accepted or declined."""
        offer_ids = tuple(host.offers)
        for offer_id in offer_ids:
            del self._offer_hosts[offer_id]
        host.offers.clear()
        host.offered = NOTHING
        self.reindex(host)
        return offer_ids

    def void_offers(self) -> None:
        for host in self.offering():
            self.release(host)

    def offering(self) -> list[Host]:
        return list(self.by_offered.ascending(0))

    def add_task(self, job: Job, task: Task) -> None:
        host = self.host(HostInfo(task.host_id, task.hostname, task.address, task.agent_port))
        host.tasks[task.id] = (job, task)
        self.limited_tasks += job.demand.time_limit_s is not None
        host.expected_gpus = max(0, host.expected_gpus - task.resources.gpus)
        self.reindex(host)

    def remove_task(self, task: Task) -> Host:
        host = self.hosts[task.host_id]
        self.limited_tasks -= host.tasks.pop(task.id)[0].demand.time_limit_s is not None
        host.expected_gpus = min(host.size.gpus, host.expected_gpus + task.resources.gpus)
        self.reindex(host)
        return host

    def reindex(self, host: Host) -> None:
        host.revision += 1
        offered = host.offered.gpus if host.offers else None
        if self.by_offered.put(host, offered) and (name := host.info.attributes.get("rack")):
            rack = self.racks.get(name) or self.racks.setdefault(name, GpuIndex())
            rack.put(host, offered)
            if not rack.groups:
                del self.racks[name]
        self.by_expected.put(host, host.expected_gpus if host.active else None)

    def reclassify(self, host: Host) -> None:
        host.cordons = self.cordons.get(host.name, {})
        kind = host.classify()
        self.version += self.kinds.put(host, kind if host.active else None)
        self.reindex(host)

    def _grow(self, host: Host, seen: Resources) -> None:
        had_gpus, host.size = host.size.gpus, host.size.at_least(seen)
        if host.size.gpus > had_gpus:
            self._activate(host)  # so that its new GPUs are probed
        else:
            self.reclassify(host)

    def _activate(self, host: Host) -> None:
        """A host that is new, back or changed is probed. What we knew serves meanwhile."""
        host.active = True
        self.want_probe(host)
        host.inventory, host.isolated = self._inventories.get(host.id, (None, host.isolated))
        host.awaits_probe = host.inventory is None and host.id in self.unprobed
        self.reclassify(host)
