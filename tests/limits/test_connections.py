"""No client can keep a connection for ever, or take the connections that others need."""

import contextlib
import socket
import ssl
import subprocess

import psutil
import pytest

from support.tuned_site import TunedSite, answer
from support.waiting import until

pytestmark = pytest.mark.production

IMPATIENT = """
from gangline.framework.api import connections
connections.HEADERS_S = connections.BODY_S = connections.UNREAD_S = 1
"""
FEW_FILES = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (240, 240))
from gangline.framework.api import connections, open_requests
connections.HEADERS_S, connections.SAFE_S, open_requests.MAX_UNREAD_BYTES = 999, 0.2, 4 << 20
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with TunedSite(tmp_path_factory.mktemp("site"), IMPATIENT).serve("--cpu-devices", 1) as site:
        yield site


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with TunedSite(tmp_path_factory.mktemp("site"), FEW_FILES).serve("--cpu-devices", 1) as site:
        yield site


def until_closed(client):
    with client, contextlib.suppress(ConnectionResetError):
        while client.recv(1 << 16):
            pass


def server_holds(site, client):
    peers = [each.raddr for each in psutil.Process(site.server.pid).net_connections()]
    return client.getsockname() in peers


def large_answer(site):
    """The path of a response that is more than the kernel's buffers hold."""
    job = site.submit(["true", *["\x80" * 40_000] * 16], gpus=64)
    return f"/v1/jobs/{job}/spec"


def reading_little(site, data):
    client = socket.socket()
    client.settimeout(40)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", site.port))
    client.sendall(data)
    client.recv(1, socket.MSG_PEEK)
    return client


def test_connections_that_never_finish_a_request_are_closed(site):
    half = b"GET /health HTTP/1.1\r\nHost: te"
    body = b"POST /v1/jobs HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n{"
    starts = [b""] * 100 + [half, body, site.head("GET", "/v1/whoami") + half]
    for client in [site.connect(start) for start in starts]:
        until_closed(client)


def test_headers_that_trickle_in_do_not_postpone_the_close(site):
    with site.connect(b"GET /health HTTP/1.1\r\nX: ") as client, pytest.raises(ConnectionError):
        until(lambda: not client.send(b"x"), timeout_s=40)


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"GET /health HTTP/1.1\r\n", b"X: y\r\n"),
        (b"GET /", b"x"),
    ],
    ids=["headers", "path"],
)
def test_endless_input_is_cut_off_without_waiting_for_a_timeout(small, start, more):
    with small.connect(start) as client, pytest.raises(ConnectionError):
        client.sendall(more * ((64 << 20) // len(more)))


def test_endless_requests_whose_answers_are_never_read_are_cut_off(site):
    with site.connect() as client, pytest.raises(ConnectionError):
        client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n" * 2_000_000)


def test_what_is_not_http_is_refused_like_any_other_error(site):
    with site.connect(b"hello\r\n\r\n") as client:
        status, said = answer(client)
    assert (status, "not valid HTTP" in said["error"]) == (400, True)


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/uploads"])
def test_a_stalled_body_is_refused(site, path):
    client = site.connect(site.head("POST", path, "Content-Length: 9") + b"{")
    assert answer(client) == (400, {"error": "the request's body stopped arriving for 1s"})
    until_closed(client)
    assert not list(site.home.glob("uploads/*"))


def test_a_client_that_never_reads_is_dropped(site):
    with reading_little(site, site.head("GET", large_answer(site)) * 3) as client:
        until(lambda: not server_holds(site, client), timeout_s=40)


def test_a_quiet_stream_outlasts_every_timeout(site):
    job = site.submit(["true"], gpus=64)
    with site.connect(site.head("GET", f"/v1/jobs/{job}/logs?follow=true")) as follower:
        assert follower.recv(12) == b"HTTP/1.1 200"
        until_closed(site.connect())
        until_closed(site.connect())
        assert server_holds(site, follower)


def test_a_stalled_tls_handshake_is_closed(tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ["--tls-cert", "cert", "--tls-key", "key"]
    with TunedSite(tmp_path, IMPATIENT).serve("--cpu-devices", 1, *tls) as site:
        context = ssl.create_default_context(cafile=tmp_path / "cert")
        silent = context.wrap_socket(site.connect(), server_hostname="127.0.0.1")
        for client in [silent, *map(site.connect, [b"", b"\x16\x03\x01", b"GET / HTTP/1.1\r\n"])]:
            until_closed(client)
        assert not site.api.jobs().jobs


def test_more_silent_connections_than_file_descriptors_stop_nobody(small):
    with contextlib.ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(small.connect())
        (small.folder / "code").mkdir()
        (small.folder / "code/file").write_text("text")
        assert small.finish(["cat", "file"], upload=str(small.folder / "code"), directory=None) == [
            "text"
        ]


def test_a_user_with_too_many_streams_is_refused_alone_and_can_still_cancel(small):
    job = small.submit(["true"], gpus=64)
    follow = small.head("GET", f"/v1/jobs/{job}/logs?follow=true")
    with contextlib.ExitStack() as stack:
        for _ in range(80):
            assert stack.enter_context(small.connect(follow)).recv(12) == b"HTTP/1.1 200"
        status, said = answer(stack.enter_context(small.connect(follow)))
        assert (status, "80 streams open" in said["error"]) == (403, True)
        other = small.token_for("alice")
        theirs = small.ask("POST", "/v1/jobs", b'{"command": ["true"], "gpus": 64}', other)[1]["id"]
        head = small.head("GET", f"/v1/jobs/{theirs}/logs?follow=true", token=other)
        assert stack.enter_context(small.connect(head)).recv(12) == b"HTTP/1.1 200"
        assert small.api.cancel(job).state == "cancelled"
    until(lambda: small.ask("GET", f"/v1/jobs/{job}/logs")[0] == 200)


def test_a_user_with_too_many_requests_is_refused_alone(small):
    mine, other = small.token_for("bob"), small.token_for("carol")
    head = small.head("POST", "/v1/jobs", "Content-Length: 2", "Expect: 100-continue", token=mine)
    with contextlib.ExitStack() as stack:
        for _ in range(96):
            assert stack.enter_context(small.connect(head)).recv(12) == b"HTTP/1.1 100"
        status, said = small.ask("GET", "/v1/whoami", token=mine)
        assert (status, "96 requests open" in said["error"]) == (403, True)
        assert small.ask("GET", "/v1/whoami", token=other)[0] == 200
    until(lambda: small.ask("GET", "/v1/whoami", token=mine)[0] == 200)


def test_a_users_unread_answers_are_bounded(small):
    head = small.head("GET", large_answer(small))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(reading_little(small, head * 3)) for _ in range(6)]
        until(lambda: not all(server_holds(small, client) for client in clients))
        assert small.ask("GET", "/v1/whoami")[0] == 200


def test_one_users_browser_links_do_not_sign_out_another(site):
    ticket = site.ask("POST", "/ui/tickets", token=site.token_for("alice"))[1]
    tickets = [site.ask("POST", "/ui/tickets")[1] for _ in range(101)]
    assert site.ask("POST", "/ui/sessions", token=tickets[0])[0] == 401
    assert site.ask("POST", "/ui/sessions", token=ticket)[0] == 200
