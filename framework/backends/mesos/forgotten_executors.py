"""Find executors of ours that have no task, and that nothing would ever tell to exit.

An idle executor exits by itself, unless it is frozen. One that a restarted scheduler never knew, or
whose SHUTDOWN was lost, would then keep its resources for ever.
"""

from collections.abc import Container

from gangline.framework.backends.mesos.operator_api import operator_call
from gangline.framework.backends.mesos.settings import Credential


def forgotten_executors(
    master: str, credential: Credential | None, framework_id: str, reusable_ids: Container[str]
) -> dict[str, str]:
    """For each one's id, that of its host. Raises OSError."""
    executors = {
        each.executor_info.executor_id.value: each.agent_id.value
        for each in operator_call(master, credential, "GET_EXECUTORS").executors
        if each.executor_info.framework_id.value == framework_id
        and each.executor_info.executor_id.value not in reusable_ids
    }
    # None of these can get another task, so one that has none now never will.
    for task in operator_call(master, credential, "GET_TASKS").tasks if executors else ():
        executors.pop(task.executor_id.value, None)
    return executors
