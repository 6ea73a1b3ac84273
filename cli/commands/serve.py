"""Commands that start something and keep it running."""

import getpass
import logging
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from gangline.cli.config_file import load_config
from gangline.cli.local_devices import NO_DEVICES, cpu_device_env, this_machine
from gangline.cli.options import CpuDevices, duration
from gangline.cli.render.log_format import log_to_stderr
from gangline.cli.signals import stop_on_signals
from gangline.cli.systemd import notify_ready
from gangline.errors import GanglineError, InvalidRequestError
from gangline.home import home, read_stripped
from gangline.images.mounts import parse_mount

app = typer.Typer()


@app.command()
def serve(
    config: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            is_eager=True,
            callback=load_config,
            help="YAML with any of these flags as keys. Flags override it.",
        ),
    ] = None,
    master: Annotated[
        str | None, Option(metavar="HOST:PORT|zk://…", help="[default: this machine alone]")
    ] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The API's port. 0 picks a free one.")
    ] = 7470,
    listen: Annotated[str, Option(metavar="ADDRESS", help="The API's address.")] = "127.0.0.1",
    role: Annotated[str, Option(help="The Mesos role.")] = "*",
    credential: Annotated[
        Path | None, Option(metavar="FILE", help="A file with the Mesos principal and secret.")
    ] = None,
    executor_command: Annotated[
        str | None,
        Option(metavar="COMMAND", help="[default: this Python, with -P -m gangline.executor]"),
    ] = None,
    probe_user: Annotated[
        str | None,
        Option(metavar="NAME", help="Who probes the agents' devices. [default: this user]"),
    ] = None,
    hold_timeout: Annotated[
        str, Option(metavar="TIME", help="How long a gang holds offers with no progress.")
    ] = "5m",
    unreachable_grace: Annotated[
        str, Option(metavar="TIME", help="How long a gang waits for a lost agent.")
    ] = "2m",
    start_timeout: Annotated[
        str, Option(metavar="TIME", help="How long executors may take to get ready.")
    ] = "2m",
    detach_timeout: Annotated[
        str, Option(metavar="TIME", help="How long an interactive job lasts without its client.")
    ] = "5m",
    failover_timeout: Annotated[
        str, Option(metavar="TIME", help="How long gangs keep running while the scheduler is down.")
    ] = "7d",
    max_requeues: Annotated[
        int, Option(min=0, help="How many times a job is requeued after cluster faults.")
    ] = 20,
    health_script: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="A program on every host. While it fails, its host is cordoned.",
        ),
    ] = None,
    health_interval: Annotated[
        str, Option(metavar="TIME", help="How often the health script runs on each host.")
    ] = "5m",
    image_mount: Annotated[
        list[str] | None,
        Option(
            metavar="SRC[:DST][:ro]",
            help="A folder to show in every job's image, on the hosts that have it. Repeatable.",
        ),
    ] = None,
    keep_logs: Annotated[
        str, Option(metavar="TIME", help="How long to keep a job's output after it ends.")
    ] = "30d",
    keep_jobs: Annotated[
        str | None,
        Option(metavar="TIME", help="Delete a job this long after it ends. [default: never]"),
    ] = None,
    limits: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, help="[default: limits.yaml in GANGLINE_HOME]"),
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE")] = None,
    url: Annotated[
        str | None,
        Option(help="The URL for local clients, if the certificate requires a host name."),
    ] = None,
    log_format: Annotated[
        Literal["text", "json"], Option(help="The format of the log on standard error.")
    ] = "text",
    cpu_devices: CpuDevices = None,
) -> None:
    """Run the scheduler and its HTTP API, with state in GANGLINE_HOME."""
    from gangline.framework.backends.base import EXECUTOR_COMMAND
    from gangline.framework.backends.mesos import settings as mesos_settings
    from gangline.framework.core.state.settings import Settings
    from gangline.framework.server import ServerSettings, Standalone, serving

    log_to_stderr(as_json=log_format == "json")
    scheduling = Settings(
        probe_user=(probe_user or getpass.getuser()) if master else None,
        hold_timeout_s=duration("--hold-timeout", hold_timeout),
        unreachable_grace_s=duration("--unreachable-grace", unreachable_grace),
        start_timeout_s=duration("--start-timeout", start_timeout),
        detach_timeout_s=duration("--detach-timeout", detach_timeout),
        max_requeues=max_requeues,
        health_script=health_script,
        health_interval_s=duration("--health-interval", health_interval),
        image_mounts=tuple(map(_checked_mount, image_mount or ())),
    )
    if health_script is not None and not health_script.startswith("/"):
        raise InvalidRequestError(
            f"--health-script: {health_script!r} is not an absolute path; give the path that the "
            "program has on the hosts"
        )
    cluster: mesos_settings.MesosSettings | Standalone
    if master is None:
        if credential or executor_command or probe_user or role != "*":
            raise InvalidRequestError(
                "--role, --credential, --executor-command and --probe-user need --master"
            )
        cluster = this_machine(cpu_devices)
        if not cluster.inventory.devices:
            logging.warning("%s. Until then only jobs with --gpus 0 can run.", NO_DEVICES)
    else:
        master = mesos_settings.parse_master(master)
        credential = credential or _local_cluster_credential(master)
        cluster = mesos_settings.MesosSettings(
            master=master,
            role=role,
            failover_timeout_s=duration("--failover-timeout", failover_timeout),
            credential=mesos_settings.read_credential(credential) if credential else None,
            executor_command=_words(executor_command) or EXECUTOR_COMMAND,
            executor_env=cpu_device_env(cpu_devices),
        )
    stop_on_signals()
    settings = ServerSettings(
        home=home(),
        cluster=cluster,
        listen=listen,
        port=port,
        scheduling=scheduling,
        url=url,
        limits=limits,
        tls_cert=tls_cert,
        tls_key=tls_key,
        keep_logs_s=duration("--keep-logs", keep_logs),
        keep_jobs_s=None if keep_jobs is None else duration("--keep-jobs", keep_jobs),
    )
    try:
        with serving(settings) as server:
            logging.info("serving at %s, with state in %s", server.url, settings.home)
            notify_ready()
            # Any thread may get a signal, and its handler runs only once this thread wakes.
            while not server.ended.wait(0.5):
                pass
    except KeyboardInterrupt:
        return
    raise GanglineError("the scheduler stopped after an internal error")


@app.command()
def cluster(
    agents: Annotated[int, Option(min=1, max=32)] = 2,
    gpus_per_agent: Annotated[int, Option(min=1, max=8, help="CPU devices act as the GPUs.")] = 1,
    port: Annotated[
        int, Option(min=0, max=65535, help="The master's port. 0 picks a free one.")
    ] = 5050,
) -> None:
    """Run a real Mesos master and agents on this machine, until Ctrl-C."""
    from gangline.cli.demo.local_mesos import keep_cluster

    stop_on_signals()
    keep_cluster([gpus_per_agent] * agents, port)


@app.command()
def demo() -> None:
    """Assemble and train a gang on a real local Mesos. Needs no GPU and no root."""
    from gangline.cli.demo.script import run_demo

    stop_on_signals()
    run_demo()


def _local_cluster_credential(master: str) -> Path | None:
    """The credential file that `gangline cluster` wrote, if `master` is that cluster's master."""
    local = read_stripped(home() / "cluster-master")
    return (
        home() / "cluster-credential" if local == master.replace("localhost", "127.0.0.1") else None
    )


def _checked_mount(text: str) -> str:
    try:
        parse_mount(text)
    except ValueError as error:
        raise InvalidRequestError(f"--image-mount: {error}") from None
    return text


def _words(command: str | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(command or ""))
    except ValueError as error:
        raise InvalidRequestError(f"--executor-command: {error}") from None
