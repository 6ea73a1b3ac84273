"""The task with which the scheduler learns a host's devices, or has the host checked."""

import msgspec

from gangline.discovery import DiscoveryError
from gangline.discovery.access import missing_group
from gangline.discovery.host import take_inventory
from gangline.executor.errors import TaskError
from gangline.executor.filled_devices import filled_devices
from gangline.executor.health_script import StoppedError, health_problem
from gangline.executor.images.host_check import image_problem
from gangline.executor.inbox import Inbox
from gangline.executor.start_check import check_start
from gangline.protocol.executor_messages import Probe, Report


def probe(order: Probe, inbox: Inbox) -> Report:
    try:
        if order.start_check:
            check_start(order.start_check)
            return Report(task_id=order.task_id, phase="finished")
        if order.health_script:
            problem = health_problem(order.health_script, inbox)
            return Report(task_id=order.task_id, phase="finished", health_problem=problem)
        if order.image_check:
            if problem := image_problem():
                raise TaskError("cluster", problem)
            return Report(task_id=order.task_id, phase="finished")
        return _report_devices(order)
    except TaskError as error:
        return Report(task_id=order.task_id, phase="failed", failure=error.failure)
    except StoppedError:
        return Report(task_id=order.task_id, phase="killed")


def _report_devices(order: Probe) -> Report:
    try:
        inventory = take_inventory("refresh", timeout_factor=order.timeout_factor)
    except DiscoveryError as error:
        raise TaskError("cluster", str(error)) from error
    # Other users may be allowed more, so this inventory would not be the host's.
    if problem := missing_group(found_gpus=bool(inventory.devices)):
        raise TaskError("cluster", problem)
    return Report(
        task_id=order.task_id,
        phase="finished",
        inventory=msgspec.to_builtins(inventory),
        filled_devices=filled_devices(inventory.devices),
    )
