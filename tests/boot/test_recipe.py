"""The commands under "Under systemd" in docs/deploying.md, against an agent that switches users."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.booted import SOURCE, booted
from support.waiting import until

pytestmark = [pytest.mark.boot, pytest.mark.root, pytest.mark.timeout(1200)]

HEAD, AGENT = "192.168.56.10", "192.168.56.11"
NAME = "scheduler.example.com"

# What the site has before the recipe begins.
ON_EACH_HOST = f"""
apt-get install -qq --no-install-recommends python3-venv libsasl2-2
python3 -m venv /opt/gangline
/opt/gangline/bin/pip install --quiet '{SOURCE}[demo]'
ln -s /opt/gangline/bin/gangline /usr/local/bin
XDG_CACHE_HOME=/opt/mesos /opt/gangline/bin/python -Pm gangline.localcluster /opt/mesos
useradd --create-home --groups render alice
echo '{{"credentials": [{{"principal": "gangline", "secret": "made-up"}}]}}' >credentials
"""
MESOS = "--work_dir=/var/lib/mesos --authenticate_http_readonly --authenticate_http_readwrite"
ON_THE_HEAD = f"""
echo {HEAD} {NAME} >>/etc/hosts
echo gangline made-up >credential
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
$new -subj /CN=authority -keyout ca-key.pem -out /etc/ca.pem
$new -subj /CN={NAME} -keyout key.pem -out cert.pem -CA /etc/ca.pem -CAkey ca-key.pem \
  -addext subjectAltName=DNS:{NAME} -addext basicConstraints=CA:FALSE
systemd-run --unit=mesos-master /opt/mesos/mesos-master --ip={HEAD} {MESOS} \
  --credentials=/root/credentials --authenticate_http_frameworks \
  --http_framework_authenticators=basic
until (: </dev/tcp/{HEAD}/5050) 2>/dev/null; do systemctl is-active mesos-master; sleep 0.2; done
"""
# Only the `render` group can load PoCL, as only that group can open a GPU's /dev/dri/renderD*.
ON_THE_AGENT = f"""
find /opt/gangline /usr/lib -type f -name 'libpocl*' -exec chgrp render {{}} + -exec chmod o= {{}} +
systemd-run --unit=mesos-agent /opt/mesos/mesos-agent --ip={AGENT} {MESOS} \
  --master={HEAD}:5050 --hostname=gpu-1 --switch_user --http_credentials=/root/credentials \
  --resources='gpus:2;gpu_ids:{{cpu-0,cpu-1}};cpus:4;mem:2560;disk:4096' \
  --executor_environment_variables='{{"PATH": "/usr/bin:/bin", "GANGLINE_CPU_DEVICES": "2"}}'
"""


@pytest.fixture(scope="module")
def head(image, tmp_path_factory, pytestconfig):
    """The scheduler's host, on which alice has logged in with the token that the recipe prints."""
    page = (pytestconfig.rootpath / "docs/deploying.md").read_text()
    section = page.partition("### Under systemd")[2].partition("\n## ")[0]
    everywhere, on_the_head = re.findall(r"(?s)```sh\n(.*?)```", section)
    addresses = {"head": HEAD, "gpu-1": AGENT}
    with booted(image, tmp_path_factory.mktemp("recipe"), addresses) as (head, agent):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda machine: machine.install(ON_EACH_HOST), (head, agent)))
        head.run(ON_THE_HEAD)
        agent.run(ON_THE_AGENT)

        agent.run(everywhere)
        head.run(everywhere)
        admin = {"SUDO_USER": "alice", "EDITOR": f"sed -i /^master:/s,zk://.*,{HEAD}:5050,"}
        token = head.run(f"cd {SOURCE}\n{on_the_head}", env=admin).split()[-1]

        login = f"gangline login https://{NAME}:7470 --ca-file /etc/ca.pem"
        head.run(login, "alice", env={"GANGLINE_TOKEN": token})
        yield head


def assert_a_job_runs(head):
    assert "alice" in head.run("gangline run --require 'opencl>=1.2' -- id -un", "alice").split()


def test_a_job_with_a_requirement_runs_as_its_user(head):
    assert_a_job_runs(head)
    assert head.run(f"stat -c %U /proc/{head.unit('gangline', 'MainPID')}").strip() == "gangline"


def test_other_users_can_read_no_secret(head):
    readable = head.run("find /etc/gangline /var/lib/gangline -type f -readable", "alice", code=1)
    assert sorted(line for line in readable.splitlines() if line.startswith("/")) == [
        "/etc/gangline/serve.yaml",
        "/etc/gangline/tls/cert.pem",
    ]


def test_a_killed_scheduler_is_started_again(head):
    before = head.unit("gangline", "MainPID")
    head.run("systemctl kill --signal=KILL gangline")
    until(lambda: head.unit("gangline", "MainPID") not in (before, "0"))
    until(lambda: head.unit("gangline", "ActiveState") == "active")
    assert_a_job_runs(head)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("echo prot: 1 >>serve.yaml", "did you mean port"),
        ("chgrp root credential", "/etc/gangline/credential"),
        ("chgrp root tls/key.pem", "/etc/gangline/tls/key.pem"),
    ],
)
def test_a_mistake_in_the_configuration_stops_the_unit_for_good(head, mistake, words):
    head.run(f"cp --archive /etc/gangline saved; cd /etc/gangline; {mistake}")
    try:
        head.run("systemctl restart gangline", code=1)
        # A unit that is going to be started again is "activating".
        until(lambda: head.unit("gangline", "ActiveState") == "failed")
        assert head.unit("gangline", "NRestarts") == "0"
        until(lambda: words in head.run("journalctl --unit=gangline"))
    finally:
        head.run("rm -r /etc/gangline; mv saved /etc/gangline; systemctl restart gangline")
