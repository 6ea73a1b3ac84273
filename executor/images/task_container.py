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
from gangline.images.mounts import Mount, parse_mount
from gangline.protocol.executor_messages import Image, Launch
from gangline.spec import reserved_env

_DOCKERS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class TaskContainer:
    """Use it as the job's user. Raises TaskError."""

    def __init__(
        self,
        launch: Launch,
        image: HeldImage,
        devices: Sequence[Device],
        own_files: Sequence[str],
        cleanup: ExitStack,
    ) -> None:
        assert launch.image
        self._launch, self._description = launch, image.description
        nvidia = any(device.vendor == "NVIDIA" for device in devices)
        self.env = self._base_environment(nvidia)
        """What the ranks have in place of the submitter's environment."""
        requested = requested_mounts(launch.image)
        folders = list(filter(None, (self.env.get("HOME"), launch.directory)))
        mounts = [*usual_mounts(image.root, self.env, folders, requested), *requested]
        self._folders = list(mounts)
        mounts += [*driver_mounts(image.root), *(Mount(path, path) for path in own_files)]
        try:
            self.container = build_container(image.root, mounts, nvidia, cleanup)
        except TaskError as error:
            raise _with_fault_assigned(error, launch.image) from None
        self.directory = self._starting_directory()
        self.env["PWD"] = self.directory

    def runnable_command(self, path: str) -> tuple[str, ...]:
        """A given command replaces both the ENTRYPOINT and the CMD."""
        if not (command := self._launch.command or self._description.command):
            raise _images_fault("the image has no command of its own; put one after --")
        inside = replace(self._launch, command=command, directory=self.directory)

        def check() -> tuple[str, ...]:
            if self.directory != self._launch.directory:
                try:
                    os.makedirs(self.directory, exist_ok=True)  # as Docker does
                except OSError as error:
                    problem = (
                        f"the image's WORKDIR {self.directory} cannot be made: {error.strerror}"
                    )
                    raise _images_fault(problem) from None
            check_directory(self.directory)
            try:
                return runnable_command(inside, path)
            except TaskError as error:
                raise _images_fault(f"in the image, {error}", error.failure.exit_code) from None

        return self.container.call(check)

    @property
    def notes(self) -> tuple[str, ...]:
        directory = self._launch.directory or "/"
        if directory == "/" or host_path(directory, self._folders) or not os.path.isdir(directory):
            return ()
        return (
            f"the ranks start in the image's {directory}, since the host's would hide its "
            "programs, and what they write there is lost; to use the host's, add "
            f"--mount {directory}:/work --directory /work",
        )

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
        """Clients send none for the image's own command, which may well rely on its WORKDIR."""
        return self._launch.directory or os.path.join("/", self._description.directory or "")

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


def _with_fault_assigned(error: TaskError, image: Image) -> TaskError:
    """A container that cannot be built is the host's fault, unless the job has asked too much."""
    if "stat /bin/sh" in (said := str(error)):
        return _images_fault("the image has no /bin/sh, which Apptainer needs", exit_code=126)
    for text in image.mounts:
        if f"mount {os.path.realpath(parse_mount(text).source)}->" in said:
            return _images_fault(f"cannot --mount {text}:{said.rpartition(':')[2]}")
    return error


def _images_fault(message: str, exit_code: int | None = None) -> TaskError:
    """A start check pulls nothing, so on other hosts it would pass and prove nothing."""
    return TaskError("job", message, exit_code, same_everywhere=True)
