"""The real executor, driven through its pipe as the standalone backend drives it."""

import contextlib
import math
import os
import subprocess
from dataclasses import replace

from gangline.framework.backends.base import EXECUTOR_COMMAND
from gangline.localcluster.daemon import reserved_port
from gangline.protocol import codec, sandbox_paths
from gangline.protocol.executor_messages import (
    FINAL_PHASES,
    Go,
    Launch,
    Rendezvous,
    Report,
    Stacks,
    TakeStacks,
    decode_for_scheduler,
)
from support.waiting import until

LAUNCH = Launch(
    task_id="task",
    job_id=1,
    attempt=1,
    command=("true",),
    ranks_by_host=(1,),
    host_index=0,
    address="127.0.0.1",
    gpus=0,
    cpus=1,
    rendezvous=Rendezvous(address="127.0.0.1", torch_port=1, horovod_port=2, secret="secret"),
    grace_s=60,
)


class Executor(subprocess.Popen):
    def __init__(self, folder, command, environment=(), wrapper=(), **fields):
        folder.mkdir(exist_ok=True)
        self.logs = folder / sandbox_paths.task_folder(LAUNCH.task_id)
        self._ports = contextlib.ExitStack()
        rendezvous = replace(
            LAUNCH.rendezvous,
            torch_port=self._ports.enter_context(reserved_port()),
            horovod_port=self._ports.enter_context(reserved_port()),
        )
        self.launch = replace(LAUNCH, **{"command": command, "rendezvous": rendezvous, **fields})
        env = {
            "GANGLINE_RUNTIME_DIR": str(folder.parent / "locks"),
            **os.environ,
            **dict(environment),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(
            [*wrapper, *EXECUTOR_COMMAND, "--standalone"], cwd=folder, env=env, **pipes
        )
        self._say(b"launch " + codec.encode(self.launch))

    def __exit__(self, *details):
        self.stdin.close()
        self.stdout.read()
        super().__exit__(*details)
        self._ports.close()

    def go(self, task_id=LAUNCH.task_id):
        self.tell(Go(task_id=task_id))

    def tell(self, message):
        self._say(b"tell " + codec.encode(message))

    def kill_task(self, grace_s=math.inf):
        self._say(f"kill {LAUNCH.task_id} {grace_s}".encode())

    def report(self):
        return self._next(Report)

    def stacks(self, request_id="request"):
        self.tell(TakeStacks(task_id=LAUNCH.task_id, request_id=request_id))
        return self._next(Stacks).ranks

    def report_where(self, condition):
        while not condition(report := self.report()):
            assert report.phase not in FINAL_PHASES, report
        return report

    def result(self):
        return self.report_where(lambda report: report.phase in FINAL_PHASES)

    def output(self, rank=0):
        """Wait until the rank has printed a whole line, and return its output."""
        path = self.logs / sandbox_paths.segment_name(rank, 0)
        return until(lambda: path.exists() and (text := path.read_text()).endswith("\n") and text)

    def _next(self, kind):
        while not isinstance(message := decode_for_scheduler(self.stdout.readline()), kind):
            pass
        return message

    def _say(self, line):
        self.stdin.write(line + b"\n")
        self.stdin.flush()
