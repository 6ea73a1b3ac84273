"""Run schemathesis against a standalone server on loopback, on which no job can start.

schemathesis contacts only that server and any URL in its description, which has none. The server
contacts no registry.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.tuned_site import TunedSite

# A cordon would not do, since a generated request may lift it.
_HARMLESS = """
from gangline.framework.backends.standalone import StandaloneBackend
from gangline.framework.services.tokens import Tokens
from gangline.images.registry import Registry

assert Registry.digest_of_tag  # A generated name would be looked up in a public registry.
Registry.digest_of_tag = lambda self: "sha256:" + "0" * 64
assert StandaloneBackend._offer
StandaloneBackend._offer = lambda self: None
revoke = Tokens.revoke
Tokens.revoke = lambda self, caller, id: revoke(self, caller, 0 if id == caller.id else id)
"""
# A schema cannot say that `patience` needs a range of GPUs, and we take "2" for 2 on purpose.
_NOT_PROMISED = "positive_data_acceptance,negative_data_rejection"


@contextmanager
def harmless_site(folder):
    """It has a pending job, a cancelled job and a sweep. No host is ever offered to them."""
    with TunedSite(folder, _HARMLESS).serve("--cpu-devices", 1) as site:
        site.submit(["true"])
        site.api.cancel(site.submit(["true"]))
        site.submit(["echo", "{n}"], sweep={"n": ["1", "2"]})
        yield site


def fuzz(folder, seconds):
    """Return schemathesis's exit code. A traceback in the server's log raises."""
    with tempfile.TemporaryDirectory() as scratch, harmless_site(Path(scratch)) as site:
        # Following a job that never runs would never end.
        (folder / "schemathesis.toml").write_text("[parameters]\nfollow = false\n")
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"http://127.0.0.1:{site.port}/v1/openapi.json",
            f"--header=Authorization: Bearer {site.token}",
            "--checks=all",
            f"--exclude-checks={_NOT_PROMISED}",
            f"--max-time={seconds}",
            "--max-redirects=0",
            "--request-timeout=20",
            "--suppress-health-check=all",
            "--warnings=off",
        ]
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        return subprocess.call(command, cwd=folder, env=env)
