"""The agents, what they offer, and indices that spare placement a look at every one of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gangline.framework.core.jobs import Job, Task
from gangline.framework.core.resources import NOTHING, Resources

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class HostInfo:
    id: str
    name: str
    address: str = ""
    port: int = 0
    total: Resources | None = None
    """What our role could get of it. None in an offer, which shows only a fragment."""


@dataclass(frozen=True, slots=True)
class Offer:
    id: str
    host: HostInfo
    resources: Resources


@dataclass(slots=True, eq=False)
class Host:
    info: HostInfo
    active: bool = False
    size: Resources = NOTHING
    """Its total, or where the master will not say, the most that we have seen of it."""
    offers: dict[str, Resources] = field(default_factory=dict)
    offered: Resources = NOTHING
    """The offers pooled, less what this turn has launched."""
    expected_gpus: int = 0
    """Free GPUs as last seen. Unlike `offered`, it outlasts a declined or accepted offer."""
    tasks: dict[str, tuple[Job, Task]] = field(default_factory=dict)
    failed_starts: int = 0
    avoid_until: float = 0

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def ours(self) -> Resources:
        return sum((task.resources for _, task in self.tasks.values()), NOTHING)

    @property
    def kind(self) -> Hashable:
        """Hosts of one kind could hold the same gangs."""
        size = self.size
        return size.gpus, size.millicpus, size.memory_mib, min(size.port_count, 1000)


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
    def ascending(self, least: int) -> Iterator[Host]:
        for gpus in sorted(self.groups):
            if gpus >= least:
                yield from self.groups[gpus].values()

    def descending(self, least: int = 0) -> Iterator[Host]:
        for gpus in sorted(self.groups, reverse=True):
            if gpus >= least:
                yield from self.groups[gpus].values()


class Cluster:
    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.surveyed = False
        self.kinds: Index[Hashable] = Index()
        self.by_offered = GpuIndex()
        self.by_expected = GpuIndex()
        self.version = 0
        """Rises when the answer to "what could this cluster hold?" may have changed."""
        self._offer_hosts: dict[str, Host] = {}

    def survey(self, infos: tuple[HostInfo, ...]) -> None:
        self.surveyed = True
        for host_id in self.hosts.keys() - {info.id for info in infos}:
            if not self.hosts[host_id].offers:  # An offer is newer news than a survey.
                self.lose(host_id)
        for info in infos:
            host = self.host(info)
            if host.info != info or not host.active:
                host.info, host.active, host.size = info, True, info.total or NOTHING
                self.reclassify(host)

    def host(self, info: HostInfo) -> Host:
        return self.hosts.get(info.id) or self.hosts.setdefault(info.id, Host(info))

    def lose(self, host_id: str) -> None:
        if host := self.hosts.get(host_id):
            host.active = False
            self.release(host)
            self.reclassify(host)
            if not host.tasks:
                del self.hosts[host_id]

    def add_offer(self, offer: Offer) -> None:
        host = self._offer_hosts[offer.id] = self.host(offer.host)
        host.offers[offer.id] = offer.resources
        host.offered += offer.resources
        host.expected_gpus = host.offered.gpus
        if host.info.total is None:
            seen = host.offered + host.ours
            host.info, host.size = offer.host, seen + (host.size - seen)
        if host.info.total is None or not host.active:
            host.active = True
            self.reclassify(host)
        self.reindex(host)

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

    def offering(self) -> list[Host]:
        return list(self.by_offered.ascending(0))

    def add_task(self, job: Job, task: Task) -> None:
        host = self.host(HostInfo(task.host_id, task.hostname, task.address, task.agent_port))
        host.tasks[task.id] = (job, task)
        host.expected_gpus = max(0, host.expected_gpus - task.resources.gpus)
        self.reindex(host)

    def remove_task(self, task: Task) -> Host:
        host = self.hosts[task.host_id]
        del host.tasks[task.id]
        host.expected_gpus = min(host.size.gpus, host.expected_gpus + task.resources.gpus)
        self.reindex(host)
        return host

    def reindex(self, host: Host) -> None:
        self.by_offered.put(host, host.offered.gpus if host.offers else None)
        self.by_expected.put(host, host.expected_gpus if host.active else None)

    def reclassify(self, host: Host) -> None:
        self.version += self.kinds.put(host, host.kind if host.active else None)
        self.reindex(host)
