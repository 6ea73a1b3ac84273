"""Put a store, a backend, the loop and the API together."""

import fcntl
import ipaddress
import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import uvicorn

from gangline import home
from gangline.discovery import Inventory
from gangline.errors import InvalidRequestError, UnavailableError
from gangline.framework.api import create_app
from gangline.framework.api.request import Services
from gangline.framework.backends.base import Backend
from gangline.framework.backends.mesos.backend import MesosBackend
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.backends.standalone import HOST_ID, StandaloneBackend
from gangline.framework.core.events import LimitsChanged
from gangline.framework.core.state.settings import Settings
from gangline.framework.runtime.job_output import JobOutput
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.services.cluster import ClusterService
from gangline.framework.services.job_lookup import JobLookup
from gangline.framework.services.jobs import JobService
from gangline.framework.services.output import OutputService
from gangline.framework.services.tokens import Tokens
from gangline.framework.services.uploads import UploadService
from gangline.framework.store.database import Store
from gangline.framework.worker import Worker

log = logging.getLogger(__name__)

_RELOAD_EVERY_S = 1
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
    listener = stack.enter_context(_listen(settings.listen, settings.port))
    _check_exposure(settings, listener)
    store = Store(settings.home / "jobs.db")
    stack.callback(store.close)
    backend = _backend(settings, store)
    (settings.home / "logs").mkdir(mode=0o700, exist_ok=True)
    logs = JobOutput(settings.home / "logs", backend, store, settings.keep_logs_s)
    stack.callback(logs.close)
    scheduling = settings.scheduling
    if isinstance(backend, StandaloneBackend):
        scheduling = replace(scheduling, probe_hosts=False, executor_idle_s=0)
    loop = SchedulerLoop(scheduling, store, backend, logs)
    limits_path = settings.limits or settings.home / "limits.yaml"
    limits = LimitsFile(limits_path, lambda new: loop.post(LimitsChanged(new)))
    stack.callback(Worker("limits", limits.reload, _RELOAD_EVERY_S).stop)
    loop.start()
    stack.callback(loop.stop)
    uploads = Uploads(settings.home / "uploads", store, settings.keep_logs_s)
    stack.callback(Worker("uploads", uploads.expire).stop)
    backend.start(loop.post, partial(loop.serve_piece, uploads.piece))
    stack.callback(backend.stop)
    logs.start()

    tokens = Tokens(store)
    token = tokens.owners_token(home.read_line(settings.home / "token"))
    services = Services(
        jobs=JobService(loop, store, logs, uploads, limits, settings.max_queue),
        output=OutputService(loop, JobLookup(loop, store), backend, logs),
        uploads=UploadService(uploads),
        cluster=ClusterService(loop, limits),
        tokens=tokens,
    )
    _serve_http(services, listener, settings, stack)
    url = settings.url or _url(listener, secure=settings.tls_cert is not None)
    home.save_login(settings.home, url, token, settings.tls_cert)
    return Server(url, token, loop.ended)


def _lock_home(folder: Path, stack: ExitStack) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "lock").touch(0o600)
    try:
        fcntl.flock(stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UnavailableError(f"another `gangline serve` is already using {folder}") from None


def _listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise UnavailableError(f"cannot listen on {address}:{port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def _url(listener: socket.socket, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _check_exposure(settings: ServerSettings, listener: socket.socket) -> None:
    if settings.tls_cert:
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            problem = f"cannot use the TLS certificate {settings.tls_cert} and its key: {error}"
            raise InvalidRequestError(problem) from None
    elif settings.tls_key:
        raise InvalidRequestError("--tls-key needs --tls-cert")
    elif not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        log.warning("listening beyond loopback without TLS: tokens cross the network in the clear")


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


def _serve_http(
    services: Services, listener: socket.socket, settings: ServerSettings, stack: ExitStack
) -> None:
    config = uvicorn.Config(
        create_app(services),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()

    def stop() -> None:
        services.stopping.set()
        server.should_exit = True
        thread.join(10)

    stack.callback(stop)
