"""Put a store, a backend, the service and the API together."""

import fcntl
import getpass
import hmac
import ipaddress
import logging
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from gangline import home
from gangline.discovery import Inventory
from gangline.errors import AuthenticationError, UnavailableError
from gangline.framework.api import create_app
from gangline.framework.backends.base import Backend
from gangline.framework.backends.mesos import MesosBackend
from gangline.framework.backends.mesos_settings import MesosSettings
from gangline.framework.backends.standalone import StandaloneBackend
from gangline.framework.core.settings import Settings
from gangline.framework.desk import Desk
from gangline.framework.logs import Logs
from gangline.framework.service import Service
from gangline.framework.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Standalone:
    inventory: Inventory


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    home: Path
    cluster: MesosSettings | Standalone
    listen: str = "127.0.0.1"
    port: int = 0
    scheduling: Settings = field(default_factory=Settings)


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    ended: threading.Event
    """Set if the scheduler fails."""


@contextmanager
def serving(settings: ServerSettings) -> Iterator[Server]:
    """Serve from background threads. On Mesos, running jobs outlive the block."""
    with ExitStack() as stack:
        try:
            server = _start(settings, stack)
        except OSError as error:
            raise UnavailableError(f"cannot keep state in {settings.home}: {error}") from error
        yield server


def _start(settings: ServerSettings, stack: ExitStack) -> Server:
    _lock_home(settings.home, stack)
    listener = stack.enter_context(_listen(settings.listen, settings.port))
    store = Store(settings.home / "jobs.db")
    stack.callback(store.close)
    backend = _backend(settings, store)
    (settings.home / "logs").mkdir(mode=0o700, exist_ok=True)
    logs = Logs(settings.home / "logs", backend)
    stack.callback(logs.close)
    scheduling = replace(settings.scheduling, probe_hosts=isinstance(backend, MesosBackend))
    service = Service(scheduling, store, backend, logs)
    service.start()
    stack.callback(service.stop)
    backend.start(service.post)
    stack.callback(backend.stop)

    token = home.read_line(settings.home / "token") or secrets.token_urlsafe()

    def authenticate(given: str) -> str:
        if not hmac.compare_digest(given.encode(), token.encode()):
            raise AuthenticationError("the server does not know this token")
        return getpass.getuser()

    _serve_http(create_app(Desk(service, store, logs), authenticate), listener, stack)
    url = _url(listener)
    home.save_login(settings.home, url, token)
    return Server(url, token, service.ended)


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


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"


def _backend(settings: ServerSettings, store: Store) -> Backend:
    cluster, executor = settings.cluster, settings.scheduling.executor
    if isinstance(cluster, MesosSettings):
        return MesosBackend(cluster, store, executor)
    sandbox = settings.home / "sandbox"
    return StandaloneBackend(cluster.inventory, sandbox, executor)


def _serve_http(app: FastAPI, listener: socket.socket, stack: ExitStack) -> None:
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()

    def stop() -> None:
        app.state.stopping = server.should_exit = True
        thread.join(10)

    stack.callback(stop)
