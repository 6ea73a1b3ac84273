"""Everything that a task's processes need in order to start, on the host or in its image."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gangline.executor.device_locks import Claim
from gangline.executor.environment import rank_environments, script_environment
from gangline.executor.hostfile import write_hostfile
from gangline.executor.images.container import Container
from gangline.executor.images.pull import HeldImage
from gangline.executor.images.task_container import TaskContainer
from gangline.executor.output_file import OutputFile, open_output_files
from gangline.executor.preflight import runnable_command
from gangline.executor.steps.folder import StepsFolder, make_steps_folder
from gangline.protocol.executor_messages import Launch


@dataclass(frozen=True)
class Workplace:
    launch: Launch
    """With the command and the directory as they will really be."""
    environments: dict[int, dict[str, str]]
    """By rank. In a job with a script, all of a host's ranks have the script's."""
    locks: tuple[int, ...]
    container: Container | None
    steps: StepsFolder | None
    notes: tuple[str, ...]


def prepare_workplace(
    launch: Launch, claim: Claim, image: HeldImage | None, folder: Path | None, cleanup: ExitStack
) -> tuple[Workplace, dict[int, OutputFile]]:
    """Call it as the job's user. Its files go in `folder`, or else the host's temporary one.

    Also opens the files of `--output`. Raises TaskError if the command cannot run.
    """
    if (
        not launch.ranks_with_command
    ):  # This host only waits for steps, so only its directory is checked.
        launch = replace(launch, command=("/bin/sh",))
    hostfile = write_hostfile(launch, folder, cleanup)
    steps = make_steps_folder(launch, folder, hostfile, cleanup) if launch.script else None
    own_files = [hostfile, *([steps.path] if steps else [])]
    inside = image and TaskContainer(launch, image, claim.devices, own_files, cleanup)
    image_env = inside.env if inside else None
    if steps:
        env = script_environment(launch, claim.devices, claim.by_uuid, image_env, steps)
        environments = dict.fromkeys(launch.ranks, env)
    else:
        environments = rank_environments(launch, claim.devices, claim.by_uuid, image_env)
    for env in environments.values():
        env.setdefault("GANGLINE_HOSTFILE", hostfile)
    first = environments[launch.ranks[0]]
    path = first.get("PATH", os.defpath)
    if inside:
        runs = replace(launch, command=inside.runnable_command(path), directory=inside.directory)
        launch = inside.for_output_files()
    else:
        runs = replace(launch, command=runnable_command(launch, path))
    locks = (*claim.locks, *([image.lock] if image else []))
    container, notes = (inside.container, inside.notes) if inside else (None, ())
    workplace = Workplace(runs, environments, locks, container, steps, notes)
    return workplace, open_output_files(launch, first.get("HOME", "/"), cleanup)
