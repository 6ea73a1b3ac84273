import os
import socket

import pytest

from gangline.cli.systemd import notify_ready


@pytest.mark.parametrize("address", ["{}/notify", "@{}"], ids=["file", "abstract"])
def test_systemd_is_told_and_children_do_not_inherit_its_socket(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = address.format(f"/proc/{os.getpid()}/cwd")  # short, and unique to this process
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(address.replace("@", "\0"))
        notify_ready()
        assert systemd.recv(64) == b"READY=1"
    assert "NOTIFY_SOCKET" not in os.environ


def test_a_socket_that_is_gone_is_only_a_warning(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    notify_ready()
    assert "cannot tell systemd" in caplog.text
