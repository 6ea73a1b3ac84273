"""`forward`, `--port` and Debian's OpenSSH client, and who is refused."""

import asyncio
import re
import socket
import subprocess
import sys
import urllib.request
from dataclasses import replace
from random import Random

import psutil
import pytest

from gangline.client.tunnel import fetch_keys, open_tunnel
from gangline.errors import ForbiddenError
from gangline.ssh import calling
from gangline.ssh.library import asyncssh
from support.installation import Site, shell, until_exists
from support.snooping import client
from support.terminals import Keyboard, OpenSsh, started
from support.waiting import until

SERVE = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $GANGLINE_PORT_WEB"


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read()


def running(site, command=None, **fields):
    return site.reach(site.submit(command or until_exists("/never"), **fields), "running")


def test_forward_reaches_a_named_port_through_restarts_and_requeues(site):
    data = Random(0).randbytes(3 << 20)
    (site.folder / "page").write_bytes(data)
    job = running(site, shell(SERVE), hosts=2, port=["Web"])
    ports = [share.ports["web"] for share in job.attempts[0].hosts]
    assert f"port web: {ports[1]}" in site.run("status", job.id).stdout
    until(lambda: f"port {ports[1]}" in site.output(job.id).get(1, ""))
    assert "it has web" in site.run("forward", job.id, "other", code=2).stderr
    with started(site, "forward", job.id, "0:web", "--rank", 1) as forwarding:
        url = re.search(r"http://\S+", forwarding.stderr.readline())[0]
        assert get(f"{url}/page") == data
        site.stop()
        site.serve()
        assert get(f"{url}/page") == data
        site.api.requeue(job.id)
        until(lambda: site.output(job.id)[1].count("Serving") == 2)
        assert get(f"{url}/page") == data
        site.api.cancel(job.id)
        assert forwarding.wait(60) == 0


def test_openssh_runs_commands_copies_files_and_opens_a_shell(site):
    host, openssh = f"gangline-{running(site, gpus=4).id}", OpenSsh(site)
    data = Random(0).randbytes(8 << 20)
    done = openssh.run("ssh", f"{host}-3", "cat; echo $RANK $PWD >&2; exit 7", input=data, code=7)
    assert (done.stdout == data, done.stderr) == (True, f"3 {site.folder}\n".encode())
    (site.folder / "local").mkdir()
    (site.folder / "local/blob").write_bytes(data)
    for name, flags in (("sftp", []), ("old", ["-O"])):
        openssh.run("scp", "-r", *flags, "local", f"{host}:there-{name}")
        openssh.run("scp", *flags, f"{host}:there-{name}/blob", f"back-{name}")
        assert (site.folder / f"back-{name}").read_bytes() == data
    assert b"there-old/blob" in openssh.run("sftp", "-b-", host, input=b"ls there-old").stdout
    with Keyboard(site, "-F", openssh.config, f"{host}-1", program="ssh") as keyboard:
        keyboard.sendline("test -t 0 && echo rank=$RANK; exit 3")
        keyboard.expect_exact("rank=1")
        assert keyboard.exit_code() == 3
    assert b"there is no job 999" in openssh.run("ssh", "gangline-999", "true", code=255).stderr
    assert b"proxycommand" not in openssh.run("ssh", "-G", "gangline-server").stdout


def test_forwarding_goes_only_to_the_tasks_own_host(site):
    host, openssh = f"gangline-{running(site).id}", OpenSsh(site)
    request = b"GET /health HTTP/1.0\r\n\r\n"
    assert (
        b"200 OK" in openssh.run("ssh", "-W", f"localhost:{site.port}", host, input=request).stdout
    )
    with socket.create_server(("127.0.0.2", 0)) as elsewhere:
        other = "{}:{}".format(*elsewhere.getsockname())
        assert b"open failed" in openssh.run("ssh", "-W", other, host, code=255).stderr
    back = ("-oExitOnForwardFailure=yes", "-R", f"0:localhost:{site.port}")
    assert b"forwarding failed" in openssh.run("ssh", *back, host, "true", code=255).stderr


@pytest.mark.parametrize("flags", [["daemon"], ["bin", "--admin"]])
def test_another_user_and_an_admin_are_refused(site, flags):
    job = running(site, port=["private"]).id
    token, other = client(site, *flags)
    for arguments in (("exec", "-it", job, "--", "sh"), ("forward", job, "0:80")):
        done = site.run(*arguments, env={"GANGLINE_TOKEN": token}, code=1)
        assert "only that user can enter it" in done.stderr
    with pytest.raises(ForbiddenError):
        asyncio.run(open_tunnel(other.connection, job, 0))
    theirs = site.env | {"GANGLINE_TOKEN": token}
    said = OpenSsh(site).run("ssh", f"gangline-{job}", "true", env=theirs, code=255).stderr
    assert b"only that user" in said
    assert ("private" in str(other.status(job))) == ("--admin" in flags)


def test_a_key_opens_only_its_own_attempt(site):
    job = running(site).id
    old = fetch_keys(site.api.connection, job, 0)
    site.api.requeue(job)
    (pid,) = site.pids(job, 1, attempts=2)
    site.reach(job, "running")
    new = fetch_keys(site.api.connection, job, 0)
    site.run("exec", job, "--", "true")
    rank = psutil.Process(pid)
    (server,) = set(rank.parent().children()) - {rank}
    (address,) = {each.laddr for each in server.net_connections() if each.status == "LISTEN"}

    async def tried(keys):
        """Straight at the host, as anyone on the cluster's network could."""
        try:
            return (await calling.connect(tuple(address), keys)).abort()
        except asyncssh.Error as error:
            return type(error)

    assert asyncio.run(tried(new)) is None
    assert asyncio.run(tried(old)) is asyncssh.HostKeyNotVerifiable
    assert (
        asyncio.run(tried(replace(new, private_key=old.private_key))) is asyncssh.PermissionDenied
    )


def test_a_terminal_works_over_tls_and_ends_when_its_token_is_revoked(tmp_path):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with Site(tmp_path).serve("--cpu-devices", 1, "--tls-cert", "cert", "--tls-key", "key") as site:
        job = running(site).id
        token, _ = client(site, site.api.status(job).user)
        session = ("exec", "-i", job, "--", "cat")
        with started(site, *session, stdin=subprocess.PIPE, env={"GANGLINE_TOKEN": token}) as cat:
            print("echoed", file=cat.stdin, flush=True)
            assert cat.stdout.readline() == "echoed\n"
            site.run("token", "revoke", site.json("token", "list")["tokens"][-1]["id"])
            assert cat.wait(60) == 1
