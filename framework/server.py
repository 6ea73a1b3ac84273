"""Put a store, a backend, the loop and the API together."""

import fcntl
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import SystemRandom

from gangline import home
from gangline.discovery import Inventory
from gangline.errors import InvalidRequestError, UnavailableError
from gangline.framework.api.http_server import HttpServer
from gangline.framework.api.request import Services
from gangline.framework.backends.base import Backend
from gangline.framework.backends.mesos.backend import MesosBackend
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.backends.standalone import HOST_ID, StandaloneBackend
from gangline.framework.core.events import LimitsChanged
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.settings import Settings
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.short_pauses import short_pauses
from gangline.framework.runtime.upload_sender import UploadSender
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services.accounting import AccountingService
from gangline.framework.services.cleaning import CleaningService
from gangline.framework.services.cluster import ClusterService
from gangline.framework.services.entry import EntryService
from gangline.framework.services.job_lookup import JobLookup
from gangline.framework.services.job_search import JobSearchService
from gangline.framework.services.jobs import JobService
from gangline.framework.services.monitoring import MonitoringService
from gangline.framework.services.output import OutputService
from gangline.framework.services.reservations import ReservationService
from gangline.framework.services.tokens import Tokens
from gangline.framework.services.uploads import UploadService
from gangline.framework.store.database import Store
from gangline.framework.worker import Worker

log = logging.getLogger(__name__)

_RELOAD_EVERY_S = 1
_PRUNE_EVERY_S = 1
_MAINTAIN_EVERY_S = 1
_FRAMEWORK_ID = "framework_id"


@dataclass(frozen=True)
class Standalone:
    inventory: Inventory


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    home: Path
    cluster: MesosSettings | Standalone
    listen: str = "127.0.0.1"
    port: int = 0
    url: str | None = None
    """The URL that clients use, if it differs from the address that the server listens on."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    limits: Path | None = None
    keep_logs_s: float = 30 * 86400
    keep_jobs_s: float | None = None
    """How long after its end a job is pruned. By default, never."""
    max_queue: int = 200_000
    scheduling: Settings = field(default_factory=Settings)


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    ended: threading.Event
    """Set if the scheduler fails."""


@contextmanager
def serving(settings: ServerSettings) -> Iterator[Server]:
    """Run the server on background threads. On Mesos, jobs keep running after the block exits."""
    with ExitStack() as stack:
        try:
            server = _start(settings, stack)
        except OSError as error:
            raise UnavailableError(f"cannot keep state in {settings.home}: {error}") from error
        yield server


def _start(settings: ServerSettings, stack: ExitStack) -> Server:
    _lock_home(settings.home, stack)
    http = HttpServer(settings.listen, settings.port, settings.tls_cert, settings.tls_key)
    stack.callback(http.close)
    store = Store(settings.home / home.STORE_NAME)
    stack.callback(store.close)
    store.maintain()
    stack.callback(Worker("store", store.maintain, _MAINTAIN_EVERY_S).stop)
    backend = _backend(settings, store)
    logs = JobOutput(
        settings.home / "logs",
        backend,
        store,
        settings.keep_logs_s,
        lambda user: limits.current().bounds_for(user).output_bytes,
    )
    stack.callback(logs.close)
    scheduling = settings.scheduling
    if isinstance(backend, StandaloneBackend):
        scheduling = replace(scheduling, probe_hosts=False, executor_idle_s=0)
    core = Scheduler(scheduling, SystemRandom())
    loop = SchedulerLoop(core, store, backend, logs.keep, settings.max_queue)
    limits_path = settings.limits or settings.home / "limits.yaml"
    limits = LimitsFile(limits_path, lambda new: loop.post(LimitsChanged(new)))
    stack.callback(Worker("limits", limits.reload, _RELOAD_EVERY_S).stop)
    loop.start()
    stack.callback(loop.stop)
    stack.enter_context(short_pauses())
    uploads = Uploads(settings.home / "uploads", store, settings.keep_logs_s)
    stack.callback(Worker("uploads", uploads.expire).stop)
    sender = UploadSender(uploads, backend)
    stack.callback(sender.close)
    backend.start(loop.post, partial(loop.serve_piece, sender.send))
    stack.callback(backend.stop)
    logs.start()
    if (keep_s := settings.keep_jobs_s) is not None:
        stack.callback(Worker("pruning", partial(_prune, store, loop, keep_s), _PRUNE_EVERY_S).stop)

    tokens = Tokens(store)
    token = tokens.owners_token(home.read_stripped(settings.home / "token"))
    lookup = JobLookup(loop, store)
    services = Services(
        jobs=JobService(loop, store, logs, uploads, limits),
        search=JobSearchService(loop, store),
        output=OutputService(lookup, logs),
        entry=EntryService(loop, lookup, backend),
        cleaning=CleaningService(lookup, store, logs, uploads),
        uploads=UploadService(uploads, limits),
        cluster=ClusterService(loop, limits),
        accounting=AccountingService(loop, store, limits),
        reservations=ReservationService(loop, store, limits),
        monitoring=MonitoringService(loop, store, logs, uploads),
        tokens=tokens,
    )
    stack.enter_context(http.serving(services))
    url = settings.url or http.url
    home.save_login(settings.home, url, token, settings.tls_cert)
    return Server(url, token, loop.ended)


def _prune(store: Store, loop: SchedulerLoop, keep_s: float) -> None:
    # While changes are unsaved, a job that the store has as finished may have been retried.
    if not loop.trouble():
        try:
            store.prune(time.time() - keep_s)
        except UnavailableError as error:
            log.warning("cannot prune old jobs: %s", error)


def _lock_home(folder: Path, stack: ExitStack) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "lock").touch(0o600)
    try:
        fcntl.flock(stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UnavailableError(f"another `gangline serve` is already using {folder}") from None


def _backend(settings: ServerSettings, store: Store) -> Backend:
    cluster, executor = settings.cluster, settings.scheduling.executor
    if isinstance(cluster, MesosSettings):
        return MesosBackend(
            cluster, executor, store.get(_FRAMEWORK_ID), partial(store.put, _FRAMEWORK_ID)
        )
    # The standalone backend would treat tasks on Mesos as lost, and run their jobs a second time.
    for job in store.unfinished_jobs():
        if job.attempts and any(task.host_id != HOST_ID for task in job.attempt.live_tasks):
            raise InvalidRequestError(
                f"job {job.id} in {settings.home} runs on Mesos; give --master, or to serve this "
                "machine alone, another GANGLINE_HOME"
            )
    sandbox = settings.home / "sandbox"
    return StandaloneBackend(cluster.inventory, sandbox, executor)
