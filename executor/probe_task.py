"""The task with which the scheduler learns a host's devices."""

import msgspec

from gangline.discovery import DiscoveryError
from gangline.discovery.host import take_inventory
from gangline.protocol.executor_messages import Failure, Probe, Report


def probe(order: Probe) -> Report:
    try:
        inventory = msgspec.to_builtins(take_inventory("refresh"))
    except DiscoveryError as error:
        failure = Failure(fault="cluster", message=str(error))
        return Report(task_id=order.task_id, phase="failed", failure=failure)
    return Report(task_id=order.task_id, phase="finished", inventory=inventory)
