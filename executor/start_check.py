"""Check that a job could start on this host, without running or writing anything."""

import os
from dataclasses import replace

from gangline.discovery.access import missing_group
from gangline.executor.environment import rank_environments
from gangline.executor.errors import TaskError
from gangline.executor.identity import acting_as, identity_to_assume
from gangline.executor.images.host_mounts import host_path, requested_mounts
from gangline.executor.inheritance import account_variables
from gangline.executor.output_file import check_output_files
from gangline.executor.preflight import check_directory, program_may_be_uploaded, runnable_command
from gangline.images.archives import archive_status
from gangline.images.errors import ImageError
from gangline.images.references import Archive, parse_image
from gangline.protocol.executor_messages import Image, Launch


def check_start(launch: Launch) -> None:
    """Raise the TaskError that a launch would. An upload is taken to hold whatever it should."""
    identity = identity_to_assume(launch.user)
    if launch.gpus and (problem := missing_group(found_gpus=True)):
        raise TaskError("job", problem)
    if launch.upload_id:
        launch = replace(launch, directory="/")
    with acting_as(identity):
        if launch.image:
            _check_around_image(launch, launch.image)
            return
        env = rank_environments(launch, devices=())[launch.ranks[0]]
        path = env.get("PATH", os.defpath)
        if not program_may_be_uploaded(launch, path):
            runnable_command(launch, path)
        check_output_files(launch, env.get("HOME", "/"))


def _check_around_image(launch: Launch, image: Image) -> None:
    """Check what the host must have. Nothing is pulled, so nothing inside the image is checked."""
    if isinstance(archive := parse_image(image.name), Archive):
        try:
            archive_status(archive)
        except ImageError as error:
            raise TaskError("job", str(error)) from error
    directory = launch.directory or "/"
    directory = host_path(directory, requested_mounts(image)) or directory
    check_directory(directory)
    home = account_variables(launch.user).get("HOME", "/")
    check_output_files(replace(launch, directory=directory), home)
