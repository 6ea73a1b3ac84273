"""The reference container registry, on loopback: open, with a password, or with tokens."""

import base64
import contextlib
import json
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from gangline.localcluster.daemon import reserved_port
from support.images import TOOLS
from support.waiting import until

USER, PASSWORD = "tester", "marked-registry-password"
_BCRYPT_OF_PASSWORD = "$2b$04$nupz2zqxZvvNp.Ak9DLntObI7Ap/crieiqYtVGLlCbU2BLz95Hzlq"


class Registry:
    """Registries that share a `folder` have the same images, whatever their `login`."""

    def __init__(self, folder, login=None):
        folder.mkdir(exist_ok=True)
        self._folder, self._login, self._stack = folder, login, contextlib.ExitStack()
        self.port = self._stack.enter_context(reserved_port())
        self.address = f"127.0.0.1:{self.port}"
        self._log = folder / f"{self.port}.log"

    def __enter__(self):
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "storage")}},
            "http": {"addr": self.address},
            **({"auth": self._authentication()} if self._login else {}),
        }
        (path := self._folder / f"{self.port}.yaml").write_text(json.dumps(settings))
        with self._log.open("w") as log:
            command = [TOOLS / "docker-registry", "serve", path]
            process = self._stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self._stack.callback(process.kill)
        until(lambda: "listening on" in self._log.read_text() or process.poll())
        assert process.poll() is None, self._log.read_text()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def push(self, layout, tag, name=None):
        """Returns the image's name, as `--image` takes it."""
        name = f"{self.address}/{name or f'team/{tag}:1'}"
        flags = ["--all", "--preserve-digests", "--dest-tls-verify=false"]
        layout.copy(tag, f"docker://{name}", *flags, f"--dest-creds={USER}:{PASSWORD}")
        return name

    def downloads(self, layer):
        return self._log.read_text().count(f'/blobs/{layer[0]["digest"]} HTTP/1.1" 200')

    def docker_config(self, folder, password=PASSWORD):
        """Log in with skopeo, and return the variable that makes clients use that login."""
        command = ["skopeo", "login", "--tls-verify=false", "--authfile", folder / "config.json"]
        command += ["-u", USER, "-p", PASSWORD, self.address]
        subprocess.run(command, check=True, capture_output=True)
        text = (folder / "config.json").read_text()
        (folder / "config.json").write_text(text.replace(_basic(PASSWORD), _basic(password)))
        return {"DOCKER_CONFIG": str(folder)}

    def _authentication(self):
        if self._login == "password":
            (path := self._folder / "htpasswd").write_text(f"{USER}:{_BCRYPT_OF_PASSWORD}\n")
            return {"htpasswd": {"realm": "test", "path": str(path)}}
        key, certificate = self._folder / "token.key", self._folder / "token.pem"
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        subprocess.run(
            [*command, "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        port = self._stack.enter_context(_serving(_token_service(key, certificate)))
        names = {"service": "registry", "issuer": "test", "rootcertbundle": str(certificate)}
        return {"token": {"realm": f"http://127.0.0.1:{port}/token", **names}}


@contextlib.contextmanager
def gate_before(registry, after_bytes=1 << 20):
    """Another address for the registry, whose long answers stop part way until an event is set."""
    opened = threading.Event()

    def relay(source, sink, gated):
        sent = 0
        with contextlib.suppress(OSError):  # One side has hung up.
            while block := source.recv(1 << 16):
                sink.sendall(block)
                if gated and (sent := sent + len(block)) > after_bytes:
                    opened.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", registry.port)) as upstream:
                asking = (self.request, upstream, False)
                threading.Thread(target=relay, args=asking, daemon=True).start()
                relay(upstream, self.request, gated=True)

    with _serving(Handler) as port:
        try:
            yield f"127.0.0.1:{port}", opened
        finally:
            opened.set()


def _token_service(key, certificate):
    """Like Docker Hub's: anyone gets a token, but only a login gets one for more than public/."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            login = self.headers.get("Authorization")
            scopes = parse_qs(urlsplit(self.path).query).get("scope", [])
            access = [
                {"type": kind, "name": name, "actions": actions.split(",")}
                for kind, name, actions in (scope.split(":") for scope in scopes)
                if login or name.startswith("public/")
            ]
            self.send_response(200 if login in (None, f"Basic {_basic(PASSWORD)}") else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"token": _signed(access, key, certificate)}).encode())

        def log_message(self, *_):
            pass

    return Handler


def _signed(access, key, certificate):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(certificate.read_text())).decode()]
    now = int(time.time())
    claims = {"iss": "test", "aud": "registry", "nbf": now - 60, "exp": now + 600, "access": access}
    parts = ({"typ": "JWT", "alg": "RS256", "x5c": chain}, claims)
    text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", key], input=text)
    return (text + b"." + encoded(signature)).decode()


def _basic(password):
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


@contextlib.contextmanager
def _serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
