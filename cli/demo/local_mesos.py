"""Start the local Mesos cluster for `gangline cluster` and the demo, and show its progress."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from gangline.cli.render.stderr import say
from gangline.errors import GanglineError
from gangline.home import home, write_private
from gangline.localcluster.cluster import LocalCluster, cpu_agents
from gangline.localcluster.install import LocalClusterError, fetch_library


@contextlib.contextmanager
def local_cluster(gpus: Sequence[int], port: int = 0) -> Iterator[LocalCluster]:
    try:
        _fetch_with_progress()
        with (
            tempfile.TemporaryDirectory(prefix="gangline-mesos-") as folder,
            LocalCluster(Path(folder), cpu_agents(gpus), port=port) as cluster,
        ):
            yield cluster
    except LocalClusterError as error:
        raise GanglineError(str(error)) from error


def keep_cluster(gpus: Sequence[int], port: int) -> None:
    with contextlib.suppress(KeyboardInterrupt), local_cluster(gpus, port) as cluster:
        address = cluster.master.address
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(home() / "cluster-credential", cluster.credential_file.read_text())
        write_private(home() / "cluster-master", address)
        print(address, flush=True)
        say(f"Mesos is up, with CPU devices for GPUs. Next: gangline serve --master {address}")
        try:
            while True:
                cluster.check()
                time.sleep(1)
        finally:
            (home() / "cluster-master").unlink(missing_ok=True)
            (home() / "cluster-credential").unlink(missing_ok=True)


def _fetch_with_progress() -> None:
    bar = Progress(BarColumn(), DownloadColumn(), console=Console(stderr=True))
    task = bar.add_task("", total=None)

    def show(done: int, total: int | None) -> None:
        if not bar.live.is_started:
            say("downloading Apache Mesos 1.11.0, once")
            bar.start()
        bar.update(task, completed=done, total=total)

    try:
        fetch_library(show)
    finally:
        if bar.live.is_started:
            bar.stop()
