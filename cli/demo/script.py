"""`gangline demo`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from gangline.cli.demo.local_mesos import local_cluster
from gangline.cli.local_devices import local_inventory
from gangline.cli.render.rank_output import print_output
from gangline.client.api import Api
from gangline.discovery import Device, pocl
from gangline.errors import GanglineError
from gangline.executor.pinning import pin
from gangline.framework.backends.mesos.settings import MesosSettings, read_credential
from gangline.framework.server import ServerSettings, Standalone, serving
from gangline.localcluster.install import obstacle
from gangline.protocol.api_types import JobView

_RANK = (sys.executable, "-P", "-m", "gangline.cli.demo.rank")


def run_demo() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gangline-demo-")))
        # Use a private folder for device locks, so that the demo does not touch real jobs' locks.
        os.environ["GANGLINE_RUNTIME_DIR"] = str(folder / "devices")
        inventory = local_inventory(cpu_devices=2)
        if no_opencl := _opencl_obstacle(inventory.devices[0], folder):
            _tell(f"The ranks compute with NumPy, since {no_opencl}.")
        cluster: MesosSettings | Standalone
        if reason := obstacle():
            _tell(f"Using the standalone backend, since {reason}.")
            cluster = Standalone(inventory)
        else:
            mesos = stack.enter_context(local_cluster([1, 1]))
            master = mesos.master.address
            _tell(
                f"Started Apache Mesos at {master}: two agents, each with a CPU device for a GPU."
            )
            cluster = MesosSettings(
                master=master, credential=read_credential(mesos.credential_file)
            )
        server = stack.enter_context(serving(ServerSettings(home=folder / "home", cluster=cluster)))
        if not reason:
            _tell("Registered Gangline as a framework.")
        _run_jobs(Api(server.url, server.token), folder, "numpy" if no_opencl else "opencl")


def _opencl_obstacle(device: Device, folder: Path) -> str | None:
    """Why the ranks' kernel cannot run on this device, if it cannot."""
    if not device.opencl:
        return f"OpenCL shows no CPU device ({pocl.INSTALL})"
    trial = subprocess.run(
        [*_RANK, "try-opencl"],
        env=os.environ | pin([device], visible=None, by_uuid=False),
        cwd=folder,  # An abort may leave a core file.
        capture_output=True,
        text=True,
        errors="replace",
    )
    if trial.returncode == 0:
        return None
    if too_old := pocl.unknown_processor(trial.stderr):
        return too_old
    if missing := pocl.missing_for_linking():
        return f"PoCL cannot link kernels without {missing}"
    lines = trial.stderr.strip().splitlines() or [f"exit code {trial.returncode}"]
    error = next((line for line in lines if "error:" in line.lower()), lines[-1])
    return f"OpenCL could not run a kernel ({error})"


def _run_jobs(api: Api, folder: Path, library: str) -> None:
    cue = folder / "cue"
    short = api.submit({"name": "short", "command": [*_RANK, "idle", str(cue)]})
    short = _await(api, short, lambda job: job.state == "running")
    _tell(f"\nJob {short.id}, a short one, is {short.reason}.")

    gang = api.submit({"name": "train", "gpus": 2, "command": [*_RANK, "train", library]})
    # On a slow machine, the free host's probe may still be running.
    gang = _await(api, gang, lambda job: "holding" in job.reason and "a probe" not in job.reason)
    _tell(f"Job {gang.id}, a gang, is {gang.state}. `gangline why {gang.id}` says:")
    _tell(f"    {gang.reason}")

    cue.touch()
    _tell(f"Job {short.id} {api.wait(short.id).state}, so the whole gang starts.\n")
    print_output(api.logs(gang.id, follow=True))
    gang = _await(api, gang, lambda job: job.state == "succeeded")
    shares = (f"{', '.join(share.devices)} on {share.host}" for share in gang.attempts[-1].hosts)
    _tell(f"\nJob {gang.id} succeeded, with {' and '.join(shares)}.")


def _await(api: Api, job: JobView, ready: Callable[[JobView], bool]) -> JobView:
    for seen in api.watch(job.id):
        if ready(seen):
            return seen
    raise GanglineError(f"the demo's job {seen.id} {seen.state}: {seen.reason}")


def _tell(line: str) -> None:
    print(line, flush=True)
