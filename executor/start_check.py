"""Check that a job could start on this host, without running or writing anything."""

import os
from dataclasses import replace

from gangline.discovery.access import missing_group
from gangline.executor.environment import rank_environments
from gangline.executor.errors import TaskError
from gangline.executor.identity import acting_as, identity_to_assume
from gangline.executor.output_file import check_output_files
from gangline.executor.preflight import program_may_be_uploaded, runnable_command
from gangline.protocol.executor_messages import Launch


def check_start(launch: Launch) -> None:
    """Raise the TaskError that a launch would. An upload is taken to hold whatever it should."""
    identity = identity_to_assume(launch.user)
    if launch.gpus and (problem := missing_group(found_gpus=True)):
        raise TaskError("job", problem)
    if launch.upload_id:
        launch = replace(launch, directory="/")
    with acting_as(identity):
        env = rank_environments(launch, devices=())[launch.ranks[0]]
        path = env.get("PATH", os.defpath)
        if not program_may_be_uploaded(launch, path):
            runnable_command(launch, path)
        check_output_files(launch, env.get("HOME", "/"))
