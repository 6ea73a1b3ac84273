"""Debian machines that boot their own systemd, in containers. Needs root.

The machines share a private network. They reach nothing else, except while they install packages.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from support.debian_root import copy_root
from support.private_network import private_network
from support.waiting import until

# Set where Mesos needs an emulator: see scripts/with-mesos.sh.
MESOS_SYSROOT = os.environ.get("GANGLINE_MESOS_SYSROOT")
SOURCE = "/opt/gangline-source"

_REPOSITORY = Path(__file__).parents[2]
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ASKED_TO_REBOOT = 133
# A /run of its own takes the locks and mounts that systemd-nspawn would leave on this machine.
_BOOT = """
for cgroup in $CGROUPS; do echo $$ >"$cgroup/cgroup.procs"; done
mount -t tmpfs none /run
exec systemd-nspawn --boot --register=no --keep-unit --console=pipe --link-journal=no \
  --resolv-conf=off --timezone=off "$@"
"""


@contextlib.contextmanager
def in_memory(folder):
    """Make a folder that lasts for the block. To delete a Debian from a disk can take a minute."""
    folder.mkdir()
    subprocess.run(["mount", "--types=tmpfs", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def booted(image, folder, addresses):
    """Yield a running copy of `image` for each name in `addresses`. Their logs go to `folder`."""
    with contextlib.ExitStack() as cleanup:
        roots = cleanup.enter_context(in_memory(folder / "roots"))
        namespaces = cleanup.enter_context(private_network(addresses))
        machines = []
        for name, namespace in namespaces.items():
            cgroups = cleanup.enter_context(_cgroups(namespace))
            machine = BootedMachine(image, roots / name, namespace, cgroups, folder / f"{name}.log")
            cleanup.callback(machine.cut_power)
            machine.boot()
            machines.append(machine)
        yield machines


class BootedMachine:
    """It has this working tree at SOURCE. Its console, and at the end its journal, go to `log`."""

    def __init__(self, image, folder, namespace, cgroups, log):
        self.name = folder.name
        self._folder = folder
        self._namespace = f"/run/netns/{namespace}"
        self._cgroups = cgroups
        self._log = log
        self._nspawn = None
        self._package_env = copy_root(image, folder)
        self.write("/etc/hostname", self.name)
        self.append("/etc/hosts", f"127.0.1.1 {self.name}")
        _copy_working_tree(self._inside(SOURCE))
        if MESOS_SYSROOT:
            shutil.copytree(MESOS_SYSROOT, self._inside("/opt/sysroot"), symlinks=True)
            self._package_env["GANGLINE_MESOS_SYSROOT"] = "/opt/sysroot"

    def boot(self):
        outside = ["nsenter", f"--net={self._namespace}", "unshare", "--mount"]
        with self._log.open("a") as log:
            self._nspawn = psutil.Popen(
                [*outside, "sh", "-ec", _BOOT, "sh", f"--directory={self._folder}"],
                env={"PATH": _PATH, "CGROUPS": " ".join(map(str, self._cgroups))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def init():
            assert self._nspawn.poll() is None, self._log.read_text()
            with contextlib.suppress(psutil.NoSuchProcess):
                return next((c for c in self._nspawn.children() if c.name() == "systemd"), None)

        self._init = until(init)
        until(lambda: self.succeeds("systemctl is-active multi-user.target"))

    def reboot(self):
        self.run("systemctl reboot", code=None)  # The shutdown may kill this command.
        assert self._nspawn.wait(120) == _ASKED_TO_REBOOT
        self.boot()

    def cut_power(self):
        if self._nspawn and self._nspawn.poll() is None:
            try:
                with self._log.open("a") as log:
                    log.write(self.run("journalctl", code=None))
            finally:
                for child in self._nspawn.children():
                    child.kill()
                self._nspawn.wait(60)

    def run(self, script, user="root", code=0, env=None):
        """Run in the user's home, and return standard output and error together."""
        ended = self._run(script, user, env or {})
        assert code in (None, ended.returncode), ended.stdout
        return ended.stdout

    def succeeds(self, script, user="root"):
        return self._run(script, user, {}).returncode == 0

    def json(self, command, user):
        return json.loads(self.run(f"{command} --json", user))

    def install(self, script):
        """Run as root with the package sources in reach, through NAT on `eth0` as in a VM."""
        nat = ["slirp4netns", "--configure", "--disable-host-loopback", "--mtu=65520"]
        ready, tell_ready = os.pipe()
        signals = [f"--ready-fd={tell_ready}", "--exit-fd=0"]
        command = [*nat, *signals, "--netns-type=path", self._namespace, "eth0"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[tell_ready]):
            os.close(tell_ready)
            with open(ready) as pipe:
                assert pipe.read(1), "slirp4netns did not start"
            return self.run(script, env=self._package_env)

    def unit(self, name, field):
        return self.run(f"systemctl show --value --property={field} {name}").strip()

    def write(self, path, text):
        self._inside(path).write_text(f"{text}\n")

    def append(self, path, line):
        self.write(path, self._inside(path).read_text() + line)

    def _run(self, script, user, env):
        enter = ["nsenter", f"--target={self._init.pid}", "--all", "runuser", f"--user={user}"]
        return subprocess.run(
            [*enter, "--", "bash", "-ec", f"cd; {script}"],
            env={"PATH": _PATH, "LANG": "C.UTF-8"} | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )

    def _inside(self, path):
        return self._folder / path.lstrip("/")


def _copy_working_tree(target):
    """Links are followed, as Vagrant's rsync follows them."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=_REPOSITORY, text=True).split("\0")[:-1]:
        source = _REPOSITORY / name
        if source.exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target / name)


@contextlib.contextmanager
def _cgroups(name):
    """A new cgroup in each hierarchy that systemd writes to, so that machines do not share one."""
    root = Path("/sys/fs/cgroup")
    unified = root if (root / "cgroup.procs").exists() else root / "unified"
    mounts = {"name=systemd": root / "systemd", "": unified}
    made = []
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, hierarchy, own = line.split(":", 2)
            if hierarchy in mounts and mounts[hierarchy].exists():
                cgroup = mounts[hierarchy] / own.lstrip("/") / name
                cgroup.mkdir()
                made.append(cgroup)
        yield made
    finally:
        for cgroup in made:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
