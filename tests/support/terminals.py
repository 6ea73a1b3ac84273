"""Drive `gangline` as a person at a terminal would, and OpenSSH as it is configured for them."""

import contextlib
import subprocess
from typing import ClassVar

import pexpect

from support.installation import GANGLINE

PROMPT = "ready> "
BASH = ["env", f"PS1={PROMPT}", "bash", "--norc", "--noprofile"]


class Keyboard(pexpect.spawn):
    pids: ClassVar = set()
    """Each has a session of its own, like an orphan, but pexpect must be the one to reap it."""

    def __init__(self, site, *arguments, program=GANGLINE):
        env = site.env | {"TERM": "vt220"}
        super().__init__(
            program,
            list(map(str, arguments)),
            cwd=site.folder,
            env=env,
            timeout=60,
            encoding="utf-8",
        )
        self.pids.add(self.pid)
        self.delaybeforesend = None

    def __exit__(self, *_):
        self.close(force=True)

    def enter(self, line):
        """Type a command at the prompt."""
        self.expect_exact(PROMPT)
        self.sendline(line)

    def exit_code(self):
        self.expect(pexpect.EOF)
        return self.wait()


@contextlib.contextmanager
def started(site, *arguments, **options):
    """A command that runs until it is ended."""
    with site.start(*arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class OpenSsh:
    def __init__(self, site):
        self._site, self.config = site, site.folder / "ssh_config"
        self.config.write_text(site.run("ssh-config").stdout + "BatchMode yes\n")

    def run(self, program, *arguments, code=0, **options):
        command = [program, "-F", self.config, *arguments]
        options = {"cwd": self._site.folder, "env": self._site.env, "input": b""} | options
        done = subprocess.run(command, capture_output=True, timeout=60, **options)
        assert done.returncode == code, done
        return done
