"""Convert between Mesos's messages and our types.

No `addict.Dict` may reach the core, because it returns an empty value for a missing key instead of
raising.
"""

import base64
import contextlib
import getpass
import math
import re
from dataclasses import replace
from typing import Any

from addict import Dict

from gangline.framework.backends.base import LaunchRequest, update_from
from gangline.framework.backends.mesos.resources import Pool, amounts, usable
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.core.events import Status, TaskUpdated
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.protocol import codec
from gangline.protocol.executor_messages import Failure, Report

_CAPABILITIES = ("GPU_RESOURCES", "MULTI_ROLE", "PARTITION_AWARE", "RESERVATION_REFINEMENT")
_SHUTDOWN_MARGIN_S = 5
_STATUSES: dict[str, Status] = {
    "TASK_STAGING": "staging",
    "TASK_STARTING": "ready",
    "TASK_RUNNING": "running",
    "TASK_KILLING": "running",
    "TASK_FINISHED": "finished",
    "TASK_KILLED": "killed",
    "TASK_UNREACHABLE": "unreachable",
}
_EXECUTORS_ENDINGS = ("TASK_FINISHED", "TASK_FAILED", "TASK_KILLED")
_DRAINED = Failure(fault="cluster", message="its agent was drained")


def framework_info(settings: MesosSettings, framework_id: str | None) -> dict[str, Any]:
    info: dict[str, Any] = {
        "name": "gangline",
        "user": getpass.getuser(),
        "roles": [settings.role],
        "checkpoint": True,
        "failover_timeout": settings.failover_timeout_s,
        "capabilities": [{"type": name} for name in _CAPABILITIES],
    }
    if settings.credential:
        info["principal"] = settings.credential.principal
    if framework_id:
        info["id"] = {"value": framework_id}
    return info


def offer_constraints(role: str, hostname: str | None) -> dict[str, Any]:
    if hostname is None:
        return {}
    constraint = {
        "selector": {"pseudoattribute_type": "HOSTNAME"},
        "predicate": {"text_equals": {"value": hostname}},
    }
    return {"role_constraints": {role: {"groups": [{"attribute_constraints": [constraint]}]}}}


def kill_policy(grace_s: float | None) -> dict[str, Any]:
    """The fields of a KILL call that shorten the task's grace period."""
    return {} if grace_s is None else {"kill_policy": {"grace_period": _duration(grace_s)}}


def _duration(seconds: float) -> dict[str, int]:
    return {"nanoseconds": int(seconds * 1e9)}


def parse_offer(offer: Dict, role: str) -> Offer:
    where = offer.url.address
    host = HostInfo(
        offer.agent_id.value, offer.hostname, where.ip, where.port, None, _attributes(offer)
    )
    return Offer(offer.id.value, host, amounts(usable(offer.resources, role)), window(offer))


def window(offer: Dict) -> tuple[float, float] | None:
    """When the agent of an offer or an inverse offer will be down for maintenance."""
    if "unavailability" not in offer:
        return None
    start, duration = offer.unavailability.start, offer.unavailability.duration
    begins = int(start.nanoseconds) / 1e9
    return begins, (begins + int(duration.nanoseconds) / 1e9 if duration else math.inf)


def parse_agent(agent: Dict, role: str) -> HostInfo:
    address, _, port = agent.pid.rpartition("@")[2].rpartition(":")
    total = amounts(usable(agent.total_resources, role))
    info = agent.agent_info
    return HostInfo(info.id.value, info.hostname, address, int(port), total, _attributes(info))


def _attributes(owner: Dict) -> dict[str, str]:
    return {
        each.name: each.text.value if each.type == "TEXT" else f"{each.scalar.value:.15g}"
        for each in owner.attributes
        if each.type in ("TEXT", "SCALAR")
    }


def parse_update(update: Dict) -> TaskUpdated | None:
    """Convert a status update. Returns None if a more informative update will follow."""
    status = _STATUSES.get(update.state, "failed")
    task_id, host_id = update.task_id.value, update.agent_id.value or ""
    if "data" in update and update.source == "SOURCE_EXECUTOR":
        # If the executor's report is malformed, use Mesos's own fields, below.
        with contextlib.suppress(ValueError):
            report = codec.decode(base64.b64decode(update.data), Report)
            if update.reason == "REASON_AGENT_DRAINING":
                report = replace(report, failure=report.failure or _DRAINED)
            return update_from(replace(report, task_id=task_id), host_id)
    if update.reason == "REASON_RECONCILIATION" and update.state in _EXECUTORS_ENDINGS:
        return None  # The agent will repeat the real update, which says how the task ended.
    if update.reason == "REASON_AGENT_DRAINING" and update.state == "TASK_DROPPED":
        return dropped(task_id, host_id, _DRAINED.message)
    if update.reason == "REASON_INVALID_OFFERS" or (
        update.reason == "REASON_RECONCILIATION" and update.state == "TASK_GONE"
    ):
        return dropped(task_id, host_id, update.message or "the launch was lost")
    failure = _failure(update) if status in ("failed", "killed") else None
    return TaskUpdated(task_id, host_id, status, failure)


def dropped(task_id: str, host_id: str, why: str) -> TaskUpdated:
    return TaskUpdated(task_id, host_id, "dropped", Failure(fault="cluster", message=why))


def _failure(update: Dict) -> Failure:
    """Decide from `reason` whether the job or the cluster is at fault. TASK_FAILED covers both."""
    detail = str(update.message or update.reason or update.state).strip().partition("\n")[0]
    if update.reason == "REASON_CONTAINER_LIMITATION_MEMORY":
        message = f"ran out of memory; raise --memory-per-rank ({detail})"
        return Failure(fault="job", message=message, exit_code=137)
    if str(update.reason).startswith("REASON_CONTAINER_LIMITATION"):
        if "unallocated port" in detail:
            detail += (
                "; NCCL and Gloo listen on ports of their own, so an agent with "
                "--enforce_container_ports also needs --check_agent_port_range_only"
            )
        return Failure(fault="job", message=detail, exit_code=137)
    if update.reason == "REASON_AGENT_DRAINING":
        return _DRAINED
    # Blame the job for a refused or unknown user. Blaming the cluster would make everyone avoid
    # healthy hosts.
    if update.reason == "REASON_TASK_UNAUTHORIZED":
        return Failure(fault="job", message=f"Mesos's run_tasks ACL refused it ({detail})")
    if match := re.search(r"No such user '([^']*)'", detail):
        return Failure(fault="job", message=f"there is no user {match[1]}", could_not_start=True)
    if update.reason == "REASON_EXECUTOR_TERMINATED":
        detail = f"the executor died ({detail}); its sandbox's stderr may say why"
    return Failure(fault="cluster", message=detail)


def task_info(request: LaunchRequest, pool: Pool, executor: dict[str, Any]) -> dict[str, Any]:
    """Build a TaskInfo. The command and environment go only in `data`, which the master hides."""
    task = request.task
    return {
        "name": f"gangline {task.id.rpartition('.')[0]}",
        "task_id": {"value": task.id},
        "agent_id": {"value": task.host_id},
        "resources": pool.take(task.resources),
        "data": base64.b64encode(codec.encode(request.message)).decode(),
        "executor": executor,
    }


def executor_info(
    request: LaunchRequest, resources: list[dict[str, Any]], settings: MesosSettings
) -> dict[str, Any]:
    variables = [{"name": name, "value": value} for name, value in settings.executor_env.items()]
    return {
        "type": "CUSTOM",
        "name": "gangline executor",
        "executor_id": {"value": request.task.executor_id},
        "resources": resources,
        "shutdown_grace_period": _duration(request.grace_s + _SHUTDOWN_MARGIN_S),
        "command": {
            "shell": False,
            "value": settings.executor_command[0],
            "arguments": list(settings.executor_command),
            "environment": {"variables": variables},
            **({"user": request.user} if request.user else {}),
        },
    }
