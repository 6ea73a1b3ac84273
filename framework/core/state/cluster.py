"""All the agents. Every change to one is made here, which keeps their indices up to date."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from gangline.discovery import Inventory
from gangline.framework.core.state import device_matching
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.host_index import GpuIndex, Index
from gangline.framework.core.state.hosts import Host, HostInfo, IdleExecutor, Offer
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.lost_hosts import LostHost, LostHosts
from gangline.framework.core.state.pulled_images import PulledImages
from gangline.framework.core.state.quota import AgentUsage, Quota
from gangline.framework.core.state.resources import NOTHING, Resources
from gangline.protocol.api_types import Cordon
from gangline.spec.requirements import parse_requirement

_MOST_SPLITS = 100


class Cluster:
    """The only code that changes a `Host`."""

    def __init__(self, probe_hosts: bool) -> None:
        self.hosts: dict[str, Host] = {}
        self.unprobed: dict[str, Host] = {}
        self.under_maintenance: dict[str, Host] = {}
        """The hosts on which maintenance is scheduled."""
        self.cordons: dict[str, dict[str | None, Cordon]] = {}
        """By host name, which outlasts an agent's id."""
        self.surveyed = False
        """Whether the master has told us the agents' totals."""
        self.quota: Quota | None = None
        self.kinds: Index[Hashable] = Index()
        """Active hosts, grouped by `Host.kind`."""
        self.by_offered = GpuIndex()
        """Hosts that have offers, by the GPUs in them."""
        self.racks: dict[str, GpuIndex] = {}
        """As `by_offered`, for each value of the `rack` attribute that has offers."""
        self.by_expected = GpuIndex()
        """Active hosts, by `Host.expected_gpus`."""
        self.pulled_images = PulledImages()
        self.lost_hosts = LostHosts()
        self.ended_tasks = 0
        """How many of our tasks have ended so far."""
        self.version = 0
        """Rises when the answer to "what could this cluster hold?" may have changed."""
        self._by_name: Index[str] = Index()
        self._has_routable_host = False
        self._offer_hosts: dict[str, Host] = {}
        self._rack_of: dict[str, str] = {}
        self._total_gpus = (self.version, 0)
        self._split_kinds: dict[tuple[str, ...], list[dict[str, Host]]] = {}
        self._split_kinds_version = self.version
        self._probe_hosts = probe_hosts
        self._inventories: dict[str, tuple[Inventory, bool]] = {}

    @property
    def total_gpus(self) -> int:
        """Of the active hosts. Metrics ask after every batch of events, so it is cached."""
        if self._total_gpus[0] != self.version:
            gpus = sum(host.size.gpus for host in self.hosts.values() if host.active)
            self._total_gpus = (self.version, gpus)
        return self._total_gpus[1]

    def survey(self, infos: tuple[HostInfo, ...], now: float) -> None:
        self.surveyed = True
        for host_id in self.hosts.keys() - {info.id for info in infos}:
            if not self.hosts[host_id].offers:  # An offer is more up to date than a survey.
                self.lose(host_id, now)
        for info in infos:
            host = self._find_or_add(info)
            size = info.total or NOTHING
            if host.exceeds_listed_total and info.total == host.info.total:
                size = host.size
            elif host.exceeds_listed_total or host.tasks or host.offers:
                host.exceeds_listed_total = not size.covers(host.ours)
                seen = host.offered.at_least(host.ours)  # The offer may be about to be rescinded.
                size = size if size.covers(seen) else size.at_least(seen)
            if host.info != info or host.size != size or not host.active:
                host.info, host.size = info, size
                host.expected_gpus = min(host.expected_gpus, size.gpus)
                self._activate(host)

    def set_quota(
        self, quota: Quota | None, usage: Mapping[str, AgentUsage], executor: Resources
    ) -> bool:
        """Returns whether anything changed that may let a waiting job start."""
        changed, self.quota = quota != self.quota, quota
        for host in self.hosts.values() if quota or changed else ():
            before = (host.others, host.offers_unaccounted_ids)
            host.usage = usage.get(host.id)
            known, ours = host.usage or AgentUsage(), host.ours_with_executors(executor)
            host.others, host.others_in_role = known.taken - ours, known.taken_by_role - ours
            if host.usage and (gpus := host.free(executor).gpus) > host.expected_gpus:
                host.expected_gpus = gpus  # It may never be offered while the quota is used up.
                self.reindex(host)
            changed |= before != (host.others, host.offers_unaccounted_ids)
        return changed

    def trust_only_offers(self, host: Host, until: float) -> None:
        host.trust_only_offers_until = until

    @contextmanager
    def as_if_offered(self, resources: Mapping[Host, Resources]) -> Iterator[None]:
        """Inside the block, placement sees these resources in place of the hosts' offers."""
        real = {host: (host.offers, host.offered) for host in resources}
        for host, each in resources.items():
            host.offers, host.offered = {"not yet offered": each}, each
            self._index_offers(host)
        try:
            yield
        finally:
            for host, (offers, offered) in real.items():
                host.offers, host.offered = offers, offered
                self._index_offers(host)

    def representatives(self, demand: Demand) -> list[tuple[Host, int]]:
        """One of each set of active hosts that are alike to the demand, with the set's size."""
        if demand.reserved_host_ids:
            return [(host, 1) for host in self.with_ids(demand.reserved_host_ids)]
        groups: Iterable[Mapping[str, Host]] = self.kinds.groups.values()
        if conditions := device_matching.about_host_names(demand):
            groups = self._kinds_split_by(conditions)
        excluded = {key for name in demand.excluded_hosts for key in self.named(name)}
        return [
            (next(host for key, host in hosts.items() if key not in excluded), count)
            for hosts in groups
            if (count := len(hosts) - sum(key in hosts for key in excluded))
        ]

    def _kinds_split_by(self, conditions: tuple[str, ...]) -> list[dict[str, Host]]:
        """Each kind, divided by which of these conditions on their names its hosts meet."""
        if self._split_kinds_version != self.version or len(self._split_kinds) > _MOST_SPLITS:
            self._split_kinds_version, self._split_kinds = self.version, {}
        if conditions not in self._split_kinds:
            parsed = list(map(parse_requirement, conditions))
            groups: defaultdict[Hashable, dict[str, Host]] = defaultdict(dict)
            for kind, hosts in enumerate(self.kinds.groups.values()):
                for key, host in hosts.items():
                    names = device_matching.host_names(host.name)
                    groups[kind, *[each.holds(names) for each in parsed]][key] = host
            self._split_kinds[conditions] = list(groups.values())
        return self._split_kinds[conditions]

    def named(self, name: str) -> Mapping[str, Host]:
        """The active hosts of this name, by id."""
        return self._by_name.groups.get(name, {})

    def with_ids(self, ids: Iterable[str]) -> list[Host]:
        """Those of these hosts that are active."""
        return [host for key in sorted(ids) if (host := self.hosts.get(key)) and host.active]

    def _find_or_add(self, info: HostInfo) -> Host:
        return self.hosts.get(info.id) or self.hosts.setdefault(info.id, Host(info))

    def lose(self, host_id: str, now: float) -> None:
        if host := self.hosts.get(host_id):
            if host.active and len(self.named(host.name)) == 1:
                self.lost_hosts.add(LostHost(host.name, host.size.gpus, now))
            host.active = False
            self.unprobed.pop(host_id, None)
            self.release(host)
            self.reclassify(host)
            if not host.tasks:
                del self.hosts[host_id]
                self.under_maintenance.pop(host_id, None)

    def set_inventory(self, host_id: str, inventory: Inventory, isolated: bool) -> None:
        self._inventories[host_id] = (inventory, isolated)
        if host := self.hosts.get(host_id):
            host.inventory, host.isolated, host.awaits_probe = inventory, isolated, False
            self.reclassify(host)

    def want_probe(self, host: Host) -> None:
        if host.active and host.size.gpus and (self._probe_hosts or self.filled_devices(host)):
            self.unprobed[host.id] = host

    def filled_devices(self, host: Host) -> list[str | None]:
        """Those that are cordoned because another process has taken their memory."""
        cordons = self.cordons.get(host.name, {}).values()
        return [cordon.device for cordon in cordons if cordon.cause == "other_process"]

    def stop_awaiting_probe(self, host: Host) -> None:
        if host.awaits_probe:
            host.awaits_probe = False
            self.reclassify(host)

    def start_probe(self, host: Host) -> None:
        del self.unprobed[host.id]

    def set_probe_problem(self, host: Host, problem: str | None) -> None:
        host.probe_problem = problem

    def set_health_script_problem(self, host: Host, problem: str | None) -> None:
        host.health_script_problem = problem

    def set_image_problem(self, host: Host, problem: str | None) -> None:
        host.images_checked, host.image_problem = True, problem
        if self.hosts.get(host.id) is host:
            self.reclassify(host)

    def want_image_check(self, host: Host) -> None:
        host.images_checked = False

    def awaits_image_check(self, host: Host, demand: Demand) -> bool:
        """Under a quota a free host may never be offered for a check, so it is tried unchecked."""
        return demand.image and not (host.images_checked or self.quota)

    def mark_isolated(self, host: Host) -> None:
        host.isolated = True
        self.reclassify(host)

    def avoid(self, host: Host, until: float) -> None:
        """After a task has failed to start there."""
        host.failed_starts += 1
        host.avoid_until = until

    def reset_failed_starts(self, host: Host) -> None:
        host.failed_starts = 0

    def add_idle_executor(self, host: Host, executor_id: str, executor: IdleExecutor) -> None:
        host.idle_executors[executor_id] = executor

    def remove_idle_executor(self, host: Host, executor_id: str) -> None:
        host.idle_executors.pop(executor_id, None)

    def set_cordon(self, cordon: Cordon, lifted: bool = False) -> None:
        cordons = self.cordons.setdefault(cordon.host, {})
        cordons[cordon.device] = cordon
        if lifted:
            del cordons[cordon.device]
        if not cordons:
            del self.cordons[cordon.host]
        for host in self.hosts.values():
            if host.name == cordon.host:
                self.reclassify(host)
                if lifted:  # A repair may have changed its devices.
                    self.want_probe(host)

    def cordon(self, host_name: str, device: str | None) -> Cordon | None:
        return self.cordons.get(host_name, {}).get(device)

    def all_cordons(self) -> list[Cordon]:
        return [cordon for cordons in self.cordons.values() for cordon in cordons.values()]

    def shift(self, step_s: float) -> None:
        """Maintenance stays where it is, since an admin scheduled it by the calendar."""
        self.version += 1  # Holds must work out again when they expect to start.
        self.lost_hosts.shift(step_s)
        for host in self.hosts.values():
            host.avoid_until = host.avoid_until and host.avoid_until + step_s
            if host.trust_only_offers_until:
                host.trust_only_offers_until += step_s

    def add_offer(self, offer: Offer) -> Host:
        host = self._offer_hosts[offer.id] = self._find_or_add(offer.host)
        host.offers[offer.id] = offer.resources
        host.offered += offer.resources
        if host.maintenance != offer.maintenance:
            host.maintenance = offer.maintenance
            self.reclassify(host)
        host.expected_gpus = host.offered.gpus
        if host.usage:  # A quota may have cut the offer.
            host.expected_gpus = max(host.offered.gpus, host.free(NOTHING).gpus)
        if host.info.total is None:
            host.info = offer.host
            self._grow(host, host.offered + host.ours)
        elif host.exceeds_listed_total or not host.size.covers(host.offered):
            self._estimate_size(host, host.info.total)
        if not host.active:
            self._activate(host)
        self.reindex(host)
        return host

    def check_gpu_ids(self, host: Host) -> bool:
        """Update `unnamed_gpu_in_use` from the host's offers. Returns whether it became true."""
        before = host.unnamed_gpu_in_use
        host.unnamed_gpu_in_use = host.offers_unaccounted_ids
        return host.unnamed_gpu_in_use and not before

    def take_from_offers(self, host: Host, resources: Resources) -> None:
        """For a task that is being launched. `release` must follow before the event is over."""
        host.offered -= resources
        self._index_offers(host)

    def expect_only_offered_gpus(self, host: Host) -> None:
        """Assume that its other free GPUs have gone to another framework."""
        host.expected_gpus = host.offered.gpus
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

    def void_offers(self) -> None:
        for host in self.offering():
            self.release(host)

    def offering(self) -> list[Host]:
        return list(self.by_offered.ascending(0))

    def add_task(self, job: Job, task: Task) -> None:
        host = self._find_or_add(
            HostInfo(task.host_id, task.hostname, task.address, task.agent_port)
        )
        host.tasks[task.id] = (job, task)
        host.our_gpus += task.resources.gpus
        host.expected_gpus = max(0, host.expected_gpus - task.resources.gpus)
        self.reindex(host)

    def remove_task(self, task: Task) -> Host:
        host = self.hosts[task.host_id]
        del host.tasks[task.id]
        host.our_gpus -= task.resources.gpus
        self.ended_tasks += 1
        host.expected_gpus = min(host.size.gpus, host.expected_gpus + task.resources.gpus)
        self.reindex(host)
        return host

    def note_changed_plans(self) -> None:
        """A running job's time limit or a reservation has changed, so holds are out of date."""
        self.version += 1

    def reindex(self, host: Host) -> None:
        host.revision += 1
        self._index_offers(host)
        self.by_expected.put(host, host.expected_gpus if host.active else None)

    def reclassify(self, host: Host) -> None:
        host.cordons = {key: c.reason for key, c in self.cordons.get(host.name, {}).items()}
        host.whole_gangs_only = self._has_routable_host and host.info.on_loopback
        host.refresh()
        if host.maintenance:
            self.under_maintenance[host.id] = host
        else:
            self.under_maintenance.pop(host.id, None)
        self._by_name.put(host, host.name if host.active else None)
        self.version += self.kinds.put(host, host.kind if host.active else None)
        self.reindex(host)

    def _index_offers(self, host: Host) -> None:
        offered_gpus = host.offered.gpus if host.offers else None
        self.by_offered.put(host, offered_gpus)
        rack = None if offered_gpus is None else host.info.attributes.get("rack")
        if (old := self._rack_of.get(host.info.id)) and old != rack:
            del self._rack_of[host.info.id]
            self.racks[old].put(host, None)
            if not self.racks[old].groups:
                del self.racks[old]
        if rack:
            self._rack_of[host.info.id] = rack
            if rack not in self.racks:
                self.racks[rack] = GpuIndex()
            self.racks[rack].put(host, offered_gpus)

    def _estimate_size(self, host: Host, listed: Resources) -> None:
        """For a host that offers more than the master lists, until the master's total changes.

        A task may have ended and be part of the offer, above all one that is not yet known to run.
        So GPUs are counted afresh whenever the host is idle.
        """
        host.exceeds_listed_total = True
        if not host.tasks:
            counted = max(listed.gpus, host.offered.gpus)
            host.size = replace(host.size, gpus=min(host.size.gpus, counted))
            host.expected_gpus = host.offered.gpus
        running = (task.resources for _, task in host.tasks.values() if task.phase == "running")
        self._grow(host, sum(running, host.offered))

    def _grow(self, host: Host, seen: Resources) -> None:
        had_gpus, host.size = host.size.gpus, host.size.at_least(seen)
        if host.size.gpus > had_gpus:
            self._activate(host)  # so that its new GPUs are probed
        else:
            self.reclassify(host)

    def _activate(self, host: Host) -> None:
        """Probe a host that is new, back or changed. Until then its last inventory is used."""
        host.active = True
        self.lost_hosts.remove(host.name)
        self.want_probe(host)
        host.inventory, host.isolated = self._inventories.get(host.id, (None, host.isolated))
        host.awaits_probe = host.inventory is None and host.id in self.unprobed
        self.reclassify(host)
        if not (self._has_routable_host or host.info.on_loopback):
            self._has_routable_host = True
            for other in self.hosts.values():
                self.reclassify(other)
