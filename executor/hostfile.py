"""The gang's hosts, in the format that Open MPI, Horovod and DeepSpeed read."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from gangline.executor.errors import TaskError
from gangline.protocol.executor_messages import Launch


def write_hostfile(launch: Launch, folder: Path | None, cleanup: ExitStack) -> str:
    """Write the file in `folder`, or else in the host's temporary folder. Return its path."""
    hosts = zip(launch.hostnames, launch.gpus_by_host, strict=True)
    try:
        descriptor, path = tempfile.mkstemp(prefix="gangline-hosts-", dir=folder)
        cleanup.callback(_remove, Path(path))
        with open(descriptor, "w", encoding="utf-8") as file:
            file.writelines(f"{name} slots={max(1, gpus)}\n" for name, gpus in hosts)
    except OSError as error:
        raise TaskError("cluster", f"cannot write the hostfile: {error}") from error
    return path


def _remove(path: Path) -> None:
    with suppress(OSError):  # A rank may have removed it.
        path.unlink()
