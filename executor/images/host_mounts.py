"""Which of the host's files a task's container shows. Call these as the job's user.

Apptainer itself adds /dev, /proc, /sys, /tmp, /var/tmp, and what its own configuration lists.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gangline.executor.errors import TaskError
from gangline.images.mounts import Mount, parse_mount
from gangline.protocol.executor_messages import Image

_ICD_FOLDER = "/etc/OpenCL/vendors"
_NCCL_SETTINGS = "/etc/nccl.conf"
_SYSTEM_FOLDERS = ("/etc", "/lib", "/usr/lib")


def requested_mounts(image: Image) -> list[Mount]:
    """The admin's and the job's. The job's win where both have one target. Raises TaskError."""
    site = [each for each in map(parse_mount, image.site_mounts) if os.path.exists(each.source)]
    own = list(map(parse_mount, image.mounts))
    for mount in own:
        try:
            os.stat(mount.source)
        except OSError as error:
            raise TaskError("job", f"cannot --mount {mount.source}: {error.strerror}") from None
    return list({mount.target: mount for mount in site + own}.values())


def host_path(path: str, mounts: list[Mount]) -> str | None:
    """Where a path of the container is on the host, if it is under one of these mounts."""
    inside = PurePosixPath(path)
    above = (mount for mount in mounts if inside.is_relative_to(mount.target))
    nearest = max(above, key=lambda mount: len(mount.target), default=None)
    return str(nearest.source / inside.relative_to(nearest.target)) if nearest else None


def usual_mounts(
    root: Path, env: Mapping[str, str], folders: list[str], requested: list[Mount]
) -> Iterator[Mount]:
    """These folders at their own paths, unless they are missing or would hide something.

    A path through a symbolic link needs the link's target too.
    """
    programs = [
        PurePosixPath(each)
        for each in (*env["PATH"].split(":"), *_SYSTEM_FOLDERS)
        if _has(root, each)
    ]
    for folder in dict.fromkeys([*map(os.path.realpath, folders), *folders]):
        hides_programs = any(each.is_relative_to(folder) for each in programs)
        if os.path.isdir(folder) and not hides_programs and not host_path(folder, requested):
            yield Mount(folder, folder)


def driver_mounts(root: Path) -> Iterator[Mount]:
    """The settings and OpenCL drivers that the host has and the image lacks."""
    if os.path.isfile(_NCCL_SETTINGS):
        yield Mount(_NCCL_SETTINGS, _NCCL_SETTINGS, read_only=True)
    in_image = _icds(root / _ICD_FOLDER[1:])
    names = {file.name for file in in_image}
    for file, library in _icds(Path(os.environ.get("OCL_ICD_VENDORS") or _ICD_FOLDER)).items():
        if file.name not in names and library not in in_image.values():
            yield Mount(str(file), f"{_ICD_FOLDER}/{file.name}", read_only=True)
            if os.path.isabs(library) and os.path.isfile(library) and not _has(root, library):
                yield Mount(library, library, read_only=True)


def _icds(folder: Path) -> dict[Path, str]:
    """The library that each .icd file names."""
    libraries = {}
    for file in sorted(folder.absolute().glob("*.icd")):
        with suppress(OSError):  # OpenCL's loader would skip it too.
            libraries[file] = os.fsdecode(file.read_bytes().strip())
    return libraries


def _has(root: Path, path: str) -> bool:
    return path.startswith("/") and os.path.lexists(root / path.lstrip("/"))
