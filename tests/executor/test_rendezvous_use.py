"""Whether the gang's rendezvous has been used, going by the kernel's real tables."""

import contextlib
import socket
from types import SimpleNamespace

from gangline.executor.rendezvous import host_rendezvous
from gangline.localcluster.daemon import reserved_port
from gangline.protocol.executor_messages import Rendezvous
from support.waiting import until


def meet(port):
    """The server's side closes first, so its port stays in the kernel's table for a minute."""
    address = ("127.0.0.1", port)
    with socket.create_server(address) as server, socket.create_connection(address) as client:
        server.accept()[0].close()
        assert client.recv(1) == b""


def test_an_earlier_jobs_closed_connections_do_not_count():
    with reserved_port() as port, reserved_port() as other, contextlib.ExitStack() as cleanup:
        ports = Rendezvous(address="127.0.0.1", torch_port=port, horovod_port=other, secret="s")
        meet(port)
        was_used = host_rendezvous(SimpleNamespace(rendezvous=ports, workers=()), cleanup)
        assert not was_used()
        until(lambda: meet(port) or was_used())
