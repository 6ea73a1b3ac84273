"""The task with which the scheduler learns a host's devices."""

import msgspec

from gangline.discovery import DiscoveryError
from gangline.discovery.access import missing_group
from gangline.discovery.host import take_inventory
from gangline.protocol.executor_messages import Failure, Probe, Report


def probe(order: Probe) -> Report:
    try:
        inventory = take_inventory("refresh", timeout_factor=order.timeout_factor)
    except DiscoveryError as error:
        return _failed(order, str(error))
    # Other users may be allowed more, so this inventory would not be the host's.
    if problem := missing_group(found_gpus=bool(inventory.devices)):
        return _failed(order, problem)
    return Report(task_id=order.task_id, phase="finished", inventory=msgspec.to_builtins(inventory))


def _failed(order: Probe, message: str) -> Report:
    failure = Failure(fault="cluster", message=message)
    return Report(task_id=order.task_id, phase="failed", failure=failure)
