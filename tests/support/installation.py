"""A user's view of a Gangline installation: the real command, a server, and a folder to work in."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from gangline.client.api import Api
from gangline.localcluster.cluster import LocalCluster
from gangline.localcluster.daemon import reserved_port
from support.waiting import until

GANGLINE = str(Path(sys.executable).parent / "gangline")
PRINT_ENV = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
SAVER = [sys.executable, str(Path(__file__).with_name("saver.py"))]


def shell(script):
    return ["sh", "-c", script]


def until_exists(path):
    """A command that prints `started PID`, then runs until the test creates `path`."""
    return shell(f"echo started $$; until [ -e {path} ]; do sleep 0.1; done")


class Site:
    def __init__(self, folder, **env):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.home = folder / "home"
        self.server_log = folder / "serve.log"
        self.server = None
        self._cleanup = contextlib.ExitStack()
        self.port = self._cleanup.enter_context(reserved_port())
        self.env = {
            **os.environ,
            "GANGLINE_HOME": str(self.home),
            "GANGLINE_RUNTIME_DIR": str(folder / "runtime"),
            **env,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._cleanup:
            self.stop()

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        env = self.env | options.pop("env", {})
        command = [GANGLINE, *(a if isinstance(a, bytes) else str(a) for a in arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=env, **options)

    def run(self, *arguments, code=0, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=240)
            finally:
                process.kill()
        assert "Traceback" not in str(err), err
        assert process.returncode == code, (out, err)
        return subprocess.CompletedProcess(arguments, code, out, err)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def serve(self, *flags):
        """Start the server. With no flags, reuse those of the previous start."""
        self._flags = flags or getattr(self, "_flags", ())
        with self.server_log.open("a") as log:
            before = log.tell()
            self.server = self.start(
                "serve", "--port", self.port, *self._flags, stdout=log, stderr=log
            )

        def ready():
            assert self.server.poll() is None, self.server_log.read_text()
            return b"serving at" in self.server_log.read_bytes()[before:]

        until(ready)
        self.token = (self.home / "token").read_text().strip()
        self.api = Api((self.home / "url").read_text(), self.token)
        self.api.connection.ca_file = next(self.home.glob("ca.pem"), None)
        return self

    def serve_on(self, cluster, *flags):
        master = cluster.address
        return self.serve("--master", master, "--credential", cluster.credential_file, *flags)

    def set_limits(self, **limits):
        """Write the limits file. A server that is already running reads it a moment later."""
        self.home.mkdir(mode=0o700, exist_ok=True)
        (self.home / "limits.yaml").write_text(json.dumps(limits))
        return self

    def stop(self, kill=False):
        if self.server:
            self.server.kill() if kill else self.server.terminate()
            self.server.wait(60)
            self.server = None
            assert "Traceback" not in self.server_log.read_text(), self.server_log.read_text()

    def submit(self, command, **fields):
        return self.api.submit({"command": command, "directory": str(self.folder), **fields}).id

    def reach(self, job, state, timeout_s=60):
        def there():
            seen = self.api.status(job)
            assert seen.state == state or not seen.ended_at, seen
            return seen.state == state and seen

        return until(there, timeout_s)

    def reason(self, job, words):
        return until(lambda: words in (reason := self.api.why(job).reason) and reason)

    def output(self, job):
        """The job's output by rank, with all attempts joined."""
        text = {}
        for chunk in self.api.logs(job):
            if chunk and chunk.data:
                text[chunk.rank] = text.get(chunk.rank, "") + chunk.data.decode()
        return dict(sorted(text.items()))

    def finish(self, command, **fields):
        """Run a job that must succeed, and return what each rank printed."""
        job = self.submit(command, **fields)
        self.reach(job, "succeeded")
        return list(self.output(job).values())

    def environments(self, **fields):
        return [json.loads(text) for text in self.finish(PRINT_ENV, **fields)]

    def pids(self, job, ranks, attempts=1):
        """Wait until all the ranks running `until_exists` have started, and return their pids."""

        def started():
            words = [text.split() for text in self.output(job).values()]
            whole = [w for w in words if w.count("started") == attempts and w[-1].isdecimal()]
            return len(whole) == ranks and [int(w[-1]) for w in whole]

        return until(started)

    def clear(self):
        """End whatever a test has left, for the next one that shares this site."""
        # There is no `api`, and nothing to clear, if the server was never started.
        with contextlib.suppress(AttributeError):
            jobs = [job.id for job in self.api.jobs().jobs if not job.ended_at]
            for job in jobs:
                self.api.cancel(job)
            for job in jobs:
                self.api.wait(job)


@contextlib.contextmanager
def site_on_mesos(folder, agents):
    with LocalCluster(folder / "mesos", agents) as cluster, Site(folder).serve_on(cluster) as site:
        yield site
