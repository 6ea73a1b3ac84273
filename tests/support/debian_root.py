"""A minimal Debian in a folder, with one ordinary user. Needs root and mmdebstrap.

It takes its package sources from this machine's apt and pip. Every command runs in mount and
process namespaces of its own, so that no mount or process outlives it.
"""

import ast
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

_PRIVATELY = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# The shell stays as process 1, to reap orphans.
_ENTER = """
mount -t proc proc "$0/proc"
mount --rbind /dev "$0/dev"
mount --rbind /sys "$0/sys"
chroot "$@"
exit
"""
_USER, _HOME = "user", "/home/user"
_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt")
_NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "requests_ca_bundle")


def bootstrap(folder, packages):
    """Install apt and `packages`, and nothing that they only recommend, into `folder`."""
    apt = Path("/etc/apt")
    patterns = ("sources.list", "sources.list.d/*.list", "sources.list.d/*.sources")
    sources = [path for pattern in patterns for path in apt.glob(pattern) if path.stat().st_size]
    options = folder.with_name("apt.conf")
    options.write_bytes(subprocess.check_output(["apt-config", "dump", "--no-empty", "Acquire"]))
    flags = [
        "--mode=root",
        "--variant=apt",
        f"--include={','.join(packages)}",
        f"--aptopt={options}",
        "--dpkgopt=force-unsafe-io",
        "--skip=cleanup/apt/lists",
        f'--customize-hook=chroot "$1" useradd --create-home {_USER}',
    ]
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    subprocess.run([*_PRIVATELY, "mmdebstrap", *flags, release, folder, *sources], check=True)


def copy_root(bootstrapped, folder):
    """Make a copy that reaches this machine's package sources. Return the variables it needs."""
    subprocess.run(["cp", "--archive", bootstrapped, folder], check=True)
    env = _pip_settings() | {
        name: value for name, value in os.environ.items() if name.lower() in _NETWORK_VARIABLES
    }
    for path in (*_NETWORK_FILES, *" ".join(env.values()).split()):
        if os.path.isabs(path) and os.path.isfile(path):
            inside = folder / path.lstrip("/")
            inside.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, inside)
    return env


class DebianRoot:
    """A copy of a bootstrapped folder, whose user has a clone of `repository`."""

    def __init__(self, bootstrapped, folder, repository):
        self.folder = folder
        self._env = copy_root(bootstrapped, folder)
        clone = ["git", "clone", "--quiet", "--no-hardlinks", repository]
        subprocess.run([*clone, f"{folder}{_HOME}/gangline"], check=True)
        self.as_root(f"chown --recursive {_USER}: {_HOME}")

    def as_user(self, script, code=0):
        """Run in the clone, and return standard output and error together."""
        env = {"HOME": _HOME, "PATH": "/usr/bin:/bin"}
        return self._run(_USER, env, f"cd ~/gangline && {script}", code)

    def as_root(self, script):
        env = {"DEBIAN_FRONTEND": "noninteractive", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        return self._run("root", env, script, 0)

    def _run(self, user, env, script, code):
        chroot = [f"--userspec={user}:{user}", self.folder]
        inside = ["env", f"PATH={env['PATH']}", "sh", "-c", script]
        ended = subprocess.run(
            [*_PRIVATELY, "sh", "-ec", _ENTER, self.folder, *chroot, *inside],
            env=self._env | env | {"PATH": os.environ["PATH"] + ":/usr/sbin"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert ended.returncode == code, ended.stdout
        return ended.stdout


def _pip_settings():
    """What `pip install` would use here, as variables, less this machine's folders."""
    listed = subprocess.check_output([sys.executable, "-Pm", "pip", "config", "list"], text=True)
    settings = {}
    for section in ("global.", "install.", ":env:."):
        for line in listed.splitlines():
            if line.startswith(section):
                name, _, quoted = line.removeprefix(section).partition("=")
                words = ast.literal_eval(quoted).split()
                kept = [w for w in words if not (w.startswith("file:") or os.path.isdir(w))]
                settings[f"PIP_{name.upper().replace('-', '_')}"] = " ".join(kept)
    return {name: value for name, value in settings.items() if value}
