"""Follow docs/tutorial.md, with the real Hugging Face libraries."""

import os
import re
import subprocess

import pytest

from support.installation import GANGLINE
from support.waiting import until

pytestmark = pytest.mark.training

ACTIVATE = ". .venv/bin/activate"


def test_the_preempted_job_resumes(tmp_path, pytestconfig):
    root, log = pytestconfig.rootpath, tmp_path / "serve.log"
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (root / "docs/tutorial.md").read_text())
    # The packaging tests run `make demo`. The libraries are in the training virtualenv.
    _install, serve, submit, tail, preempt, status, resumed, cancel = blocks
    path = f"{root}/.venv-training/bin:{os.path.dirname(GANGLINE)}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    env["GANGLINE_RUNTIME_DIR"] = str(tmp_path / "runtime")

    def bash(script):
        return ["bash", "-ec", script.replace(ACTIVATE, "")]

    def run(block):
        script = submit[: submit.index("gangline submit")] + block
        options = {"cwd": root, "env": env, "text": True, "stderr": subprocess.STDOUT}
        return subprocess.check_output(bash(script), **options)

    command = bash(serve.replace("\ngangline serve", "\nexec gangline serve --port 0"))
    with log.open("w") as file, subprocess.Popen(command, env=env, stderr=file) as server:
        try:
            until(lambda: "serving at" in log.read_text())
            assert run(submit) == "1\n"
            until(lambda: "loss" in run(tail), timeout_s=180)
            printed = run(preempt)
            assert "preempting job 1" in printed
            first, second = re.findall(r"of 2 ends with weights (\w+)", printed)
            assert first == second
            assert "preempted for job 2" in run(status)
            from_checkpoint = r"starting from \S+/long/checkpoint-(\d+)"
            step = until(lambda: re.search(from_checkpoint, run(resumed)), timeout_s=180)[1]
            assert int(step) >= 500  # The first loss is printed at that step.
            run(cancel)
        finally:
            server.terminate()
