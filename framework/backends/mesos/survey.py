"""Ask the master for what offers do not show: the agents' totals, their use, and the quotas."""

from collections.abc import Sequence

from addict import Dict

from gangline.framework.backends.mesos import translate
from gangline.framework.backends.mesos.operator_api import operator_call
from gangline.framework.backends.mesos.resources import amounts, is_within, usable
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.core.events import HostsSurveyed
from gangline.framework.core.state.hosts import HostInfo
from gangline.framework.core.state.quota import UNLIMITED, AgentUsage, Quota


def survey(master: str, settings: MesosSettings) -> HostsSurveyed:
    """Raises OSError."""
    role, credential = settings.role, settings.credential
    agents = operator_call(master, credential, "GET_AGENTS").agents
    configs = operator_call(master, credential, "GET_QUOTA").status.configs
    active = [agent for agent in agents if agent.active]
    quota = role_quota(role, configs, agents)
    return HostsSurveyed(
        tuple(translate.parse_agent(agent, role) for agent in active),
        quota,
        {agent.agent_info.id.value: _usage(agent, role) for agent in active if quota},
    )


def listed_agents(master: str, settings: MesosSettings) -> list[HostInfo]:
    """Also those that are not active. Raises OSError."""
    agents = operator_call(master, settings.credential, "GET_AGENTS").agents
    return [translate.parse_agent(agent, settings.role) for agent in agents]


def role_quota(role: str, configs: Sequence[Dict], agents: Sequence[Dict]) -> Quota | None:
    """None if no quota keeps the role from any of the resources that it could otherwise use."""
    if not configs:
        return None
    resources = [resource for agent in agents for resource in agent.total_resources]

    def most(name: str, scale: int) -> int:
        named = [r for r in resources if r.name == name and "revocable" not in r]
        total = _sum(usable(named, role))
        # Mesos does not apply a role's limits to the roles nested in it.
        limits = [c.limits[name].value for c in configs if c.role == role and name in c.limits]
        least = min([total - _held_back(name, role, configs, named), *limits])
        return max(0, round(least * scale)) if least < total else UNLIMITED

    quota = Quota(role, most("gpus", 1), most("cpus", 1000), most("mem", 1))
    return None if quota == Quota(role) else quota


def _held_back(name: str, role: str, configs: Sequence[Dict], resources: Sequence[Dict]) -> float:
    """The unreserved amount that Mesos keeps for the guarantees of other roles."""
    held_back = 0.0
    for config in configs:
        if name in config.guarantees and not is_within(role, config.role):
            reserved = (r for r in resources if r.reservations)
            own = [r for r in reserved if is_within(r.reservations[-1].role, config.role)]
            held_back += max(0, config.guarantees[name].value - _sum(own))
    return min(held_back, _sum([r for r in resources if not r.reservations]))


def _usage(agent: Dict, role: str) -> AgentUsage:
    to_others = [r for r in agent.offered_resources if r.allocation_info.role != role]
    allocated = amounts(agent.allocated_resources)
    return AgentUsage(
        taken=amounts(usable([*agent.allocated_resources, *to_others], role)),
        taken_by_role=amounts(
            r for r in agent.allocated_resources if r.allocation_info.role == role
        ),
        reserved=amounts(r for r in usable(agent.total_resources, role) if r.reservations),
        gpus_all_named=len(allocated.gpu_ids) >= allocated.gpus,
    )


def _sum(resources: Sequence[Dict]) -> float:
    return float(sum(resource.scalar.value for resource in resources))
