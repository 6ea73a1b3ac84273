"""Build a task's container, and work out its ranks' command, directory and environment there."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from gangline.discovery import Device
from gangline.discovery.masks import MASKS
from gangline.executor.errors import TaskError
from gangline.executor.images.container import DRIVER_FOLDER, build_container
from gangline.executor.images.host_mounts import (
    driver_mounts,
    host_path,
    requested_mounts,
    usual_mounts,
)
from gangline.executor.images.pull import HeldImage
from gangline.executor.inheritance import account_variables
from gangline.executor.preflight import check_directory, runnable_command
from gangline.images.mounts import Mount
from gangline.protocol.executor_messages import Launch
from gangline.spec import reserved_env

_DOCKERS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class TaskContainer:
    """Use it as the job's user. Raises TaskError."""

    def __init__(
        self,
        launch: Launch,
        image: HeldImage,
        devices: Sequence[Device],
        hostfile: str,
        cleanup: ExitStack,
    ) -> None:
        assert launch.image
        self._launch, self._description = launch, image.description
        nvidia = any(device.vendor == "NVIDIA" for device in devices)
        self.env = self._base_environment(nvidia)
        """What the ranks have in place of the submitter's environment."""
        if not os.path.lexists(image.root / "bin/sh") and not (image.root / "bin").is_symlink():
            raise _images_fault("the image has no /bin/sh, which Apptainer needs", exit_code=126)
        requested = requested_mounts(launch.image)
        folders = list(filter(None, (self.env.get("HOME"), launch.directory)))
        mounts = [*usual_mounts(image.root, self.env, folders, requested), *requested]
        self._folders = list(mounts)
        mounts += [*driver_mounts(image.root), Mount(hostfile, hostfile, read_only=True)]
        self.container = build_container(image.root, mounts, nvidia, cleanup)
        self.directory = self._starting_directory()
        self.env["PWD"] = self.directory

    def runnable_command(self, path: str) -> tuple[str, ...]:
        """A given command replaces both the ENTRYPOINT and the CMD."""
        if not (command := self._launch.command or self._description.command):
            raise _images_fault("the image has no command of its own; put one after --")
        inside = replace(self._launch, command=command, directory=self.directory)

        def check() -> tuple[str, ...]:
            check_directory(self.directory)
            try:
                return runnable_command(inside, path)
            except TaskError as error:
                raise _images_fault(f"in the image, {error}", error.failure.exit_code) from None

        return self.container.call(check)

    def for_output_files(self) -> Launch:
        """The launch with its directory as the host sees it, since the executor writes --output."""
        launch = self._launch
        directory = launch.directory and host_path(launch.directory, self._folders)
        if not directory and launch.output and not launch.output.startswith(("/", "~/")):
            raise _images_fault(
                "the job starts in a folder of the image's own, so --output needs an absolute path"
            )
        return replace(launch, directory=directory)

    def _starting_directory(self) -> str:
        """The image's own command may well rely on its WORKDIR."""
        launch, workdir = self._launch, self._description.directory
        if launch.directory and (launch.command or launch.upload_id):
            return launch.directory
        if workdir:
            return os.path.join("/", workdir)
        on_host = launch.directory and host_path(launch.directory, self._folders)
        return launch.directory if launch.directory and on_host else "/"

    def _base_environment(self, nvidia: bool) -> dict[str, str]:
        own = self._description.env
        env = {"PATH": _DOCKERS_PATH}
        env |= {name: own[name] for name in own.keys() - reserved_env.RESERVED - set(MASKS)}
        env |= account_variables(self._launch.user)
        env["PYTHONNOUSERSITE"] = "1"  # The home folder is the host's, with its ~/.local.
        if nvidia:
            folders = (env.get("LD_LIBRARY_PATH"), DRIVER_FOLDER)
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        return env


def _images_fault(message: str, exit_code: int | None = None) -> TaskError:
    """A start check pulls nothing, so on other hosts it would pass and prove nothing."""
    return TaskError("job", message, exit_code, same_everywhere=True)
