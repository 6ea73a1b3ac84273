"""One agent: what it has, what it offers, and what we run there."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from gangline.discovery import Device, Inventory
from gangline.discovery.devices import find_device
from gangline.framework.core.state import device_matching
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.quota import AgentUsage
from gangline.framework.core.state.resources import NOTHING, Resources


@dataclass(frozen=True, slots=True)
class HostInfo:
    id: str
    name: str
    address: str = ""
    port: int = 0
    total: Resources | None = None
    """The agent's resources that our role can use. None in an offer, which shows only a part."""
    attributes: Mapping[str, str] = field(default_factory=dict)

    @property
    def on_loopback(self) -> bool:
        return self.address.startswith("127.")


@dataclass(frozen=True, slots=True)
class Offer:
    id: str
    host: HostInfo
    resources: Resources
    maintenance: tuple[float, float] | None = None
    """The start and end times of the agent's scheduled maintenance."""


@dataclass(frozen=True, slots=True)
class Match:
    """Whether a host meets a demand's requirements, and which of its devices do, free or not."""

    admitted: bool
    devices: tuple[Device, ...] | None = None
    """None where any of its GPUs will do, as far as we know."""


@dataclass(frozen=True, slots=True)
class IdleExecutor:
    kind: Hashable
    """The `executor_kind` of the jobs that it can run."""
    memory_mib: int
    """Its last task's. Mesos never lowers a container's limit, so no smaller task may reuse it."""


_ANY, _NONE = Match(True), Match(False, ())


@dataclass(slots=True, eq=False)
class Host:
    """Only `Cluster` changes one, so that its indices stay right."""

    info: HostInfo
    active: bool = False
    revision: int = 0
    """Rises with any change to its offers or tasks."""
    size: Resources = NOTHING
    """Its total, or where the master will not say, the most that we have seen of it."""
    offers: dict[str, Resources] = field(default_factory=dict)
    offered: Resources = NOTHING
    """The sum of its offers, less what the planner's current pass has launched there."""
    expected_gpus: int = 0
    """Free GPUs as last seen. Unlike `offered`, it outlasts a declined or accepted offer."""
    tasks: dict[str, tuple[Job, Task]] = field(default_factory=dict)
    our_gpus: int = 0
    """The sum over `tasks`."""
    idle_executors: dict[str, IdleExecutor] = field(default_factory=dict)
    failed_starts: int = 0
    avoid_until: float = 0
    maintenance: tuple[float, float] | None = None
    whole_gangs_only: bool = False
    """It has a loopback address and other agents do not, so it cannot share a gang with them."""
    exceeds_listed_total: bool = False
    """It has shown more than the master lists, as when ACLs hide reservations from us."""
    unnamed_gpu_in_use: bool = False
    """Its offers have more gpu_ids than gpus, so any of those ids may be another framework's."""

    # Only under a quota.
    usage: AgentUsage | None = None
    others: Resources = NOTHING
    """What other frameworks had at the last survey."""
    others_in_role: Resources = NOTHING
    trust_only_offers_until: float = 0
    """Until then, only its offers count as free, because more was expected and did not come."""

    inventory: Inventory | None = None
    isolated: bool = False
    """Mesos's isolator picks the devices here."""
    awaits_probe: bool = False
    probe_problem: str | None = None
    health_script_problem: str | None = None
    """Why the admin's health script could not run."""
    images_checked: bool = False
    image_problem: str | None = None
    """Why it cannot run container images."""
    cordons: Mapping[str | None, str] = field(default_factory=dict)
    """Reasons, by device id or None for the whole host."""

    # Derived by `refresh`.
    gpu_id_of: dict[str, str] = field(default_factory=dict)
    _matches: dict[Hashable, Match] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def ours(self) -> Resources:
        return sum((task.resources for _, task in self.tasks.values()), NOTHING)

    def free(self, executor: Resources) -> Resources:
        """What no task or executor has, whether or not it is on offer. Only under a quota."""
        return self.size - self.others - self.ours_with_executors(executor)

    def ours_with_executors(self, executor: Resources) -> Resources:
        return sum([executor] * (len(self.tasks) + len(self.idle_executors)), self.ours)

    @property
    def offers_unaccounted_ids(self) -> bool:
        """Whether it offers more gpu_ids than gpus, and a quota is not the reason.

        Mesos cuts an offer's gpus down to the quota, but offers a set whole.
        """
        surplus = len(self.offered.gpu_ids) > self.offered.gpus
        return surplus and not (self.usage and self.usage.gpus_all_named)

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.inventory.devices if self.inventory else ()

    @property
    def agents_devices(self) -> list[Device]:
        """The devices that the agent's gpu_ids name, or all the machine's if it has no gpu_ids."""
        return [d for d in self.devices if not self.size.gpu_ids or d.id in self.gpu_id_of]

    @property
    def usable_devices(self) -> list[Device]:
        return [d for d in self.agents_devices if d.id not in self.cordons and not d.problem]

    @property
    def has_faults(self) -> bool:
        """Whether its last probe met a failing driver, or found less than the agent advertises."""
        if self.inventory is None:
            return False
        working = [device for device in self.agents_devices if not device.problem]
        return not self.inventory.complete or len(working) < self.size.gpus

    @property
    def leaving(self) -> bool:
        """Whether maintenance with no end is scheduled."""
        return self.maintenance is not None and self.maintenance[1] == math.inf

    def idle_executor_for(self, job: Job, memory_mib: int) -> str | None:
        """The largest that can run a task with this much memory."""
        suitable = (
            key
            for key, each in self.idle_executors.items()
            if each.kind == job.executor_kind and each.memory_mib <= memory_mib
        )
        return max(suitable, key=lambda key: self.idle_executors[key].memory_mib, default=None)

    def runs_into_maintenance(self, demand: Demand, now: float) -> bool:
        window = self.maintenance
        return window is not None and now < window[1] and now + demand.longest_s > window[0]

    def free_at(self, now: float) -> float:
        """When our tasks here will all have ended, by their time limits."""
        return max((job.ends_by for job, _ in self.tasks.values()), default=now)

    def refresh(self) -> None:
        """Recompute what is derived, after a change of size, devices or cordons."""
        self._matches = {}
        found = {name: find_device(self.devices, name) for name in self.size.gpu_ids}
        self.gpu_id_of = {device.id: name for name, device in found.items() if device}

    @property
    def kind(self) -> Hashable:
        """Hosts of one kind can hold the same gangs, unless a requirement names a host."""
        size = self.size
        return (
            (size.gpus, size.millicpus, size.memory_mib, min(size.port_count, 1000)),
            (
                self.inventory is None,
                self.isolated,
                self.awaits_probe,
                self.image_problem is None,
                self.leaving,
                self.whole_gangs_only,
                frozenset(self.cordons),
            ),
            tuple(map(device_matching.traits, self.usable_devices)),
            frozenset(self.info.attributes.items()),
        )

    def match(self, demand: Demand) -> Match:
        if demand.excluded_hosts and self.name in demand.excluded_hosts:
            return _NONE
        if demand.reserved_host_ids and self.id not in demand.reserved_host_ids:
            return _NONE
        if demand.image and self.image_problem:
            return _NONE
        key = (demand.require, demand.vendor, min(demand.gpus, 2))
        if key not in self._matches:
            if len(self._matches) > 100:
                self._matches.clear()
            self._matches[key] = self._match(demand)
        return self._matches[key]

    def unmet_requirements(self, demand: Demand) -> list[str]:
        """The unmet requirements on the agent itself. Those on devices are not checked."""
        return device_matching.unmet_by_agent(demand, self.name, self.info.attributes)

    def is_meant_for(self, demand: Demand) -> bool:
        """Whether it is the kind of host that the gang asks for, in service or not."""
        if demand.image and self.image_problem:
            return False
        return not self.unmet_requirements(demand) and bool(self.size.gpus or not demand.gpus)

    def new_task(self, task_id: str, ranks: int, resources: Resources) -> Task:
        return Task(
            id=task_id,
            executor_id=task_id,
            host_id=self.id,
            hostname=self.name,
            address=self.info.address,
            agent_port=self.info.port,
            ranks=ranks,
            resources=resources,
        )

    def _match(self, demand: Demand) -> Match:
        if None in self.cordons or self.unmet_requirements(demand):
            return _NONE
        if not demand.gpus or self.awaits_probe:
            return _ANY
        if self.inventory is None:
            on_devices = not all(map(device_matching.is_about_agent, demand.require))
            choosy = self.cordons or demand.vendor or on_devices
            return _NONE if choosy else _ANY
        suitable = [
            d
            for d in self.usable_devices
            if demand.vendor in (None, d.vendor) and not device_matching.unmet_by_device(demand, d)
        ]
        if self.isolated:
            # Mesos might grant any of its cards, and nothing else.
            cards = [device for device in self.devices if not device.only_on_request]
            return Match(True, tuple(cards)) if all(d in suitable for d in cards) else _NONE
        return Match(True, tuple(suitable))
