"""What some checks need besides a GPU. Each function returns why it is missing, or None."""

import os
import subprocess
import sys
from functools import cache

from gpu import cgroup, nvidia_smi
from gpu.asking import ask

OPENCL_LIBRARY = "libnvidia-opencl.so.1"
TORCH_PYTHON = os.environ.get("PYTHON", "python3")
_gpus = cache(nvidia_smi.gpus)


def two_gpus():
    return "the machine has one GPU" if len(_gpus()) < 2 else None


def whole_gpus():
    return "a GPU is in MIG mode" if any(gpu.mig for gpu in _gpus()) else None


def readings():
    if any(None in (gpu.busy_percent, gpu.used_mib) for gpu in _gpus()):
        return "nvidia-smi gives no utilisation or no memory in use"
    return None


def compute_capability():
    try:
        nvidia_smi.compute_capabilities()
    except subprocess.CalledProcessError:
        return "this nvidia-smi cannot be asked for compute_cap"
    return None


def opencl():
    error = _error_of(sys.executable, f"import ctypes; ctypes.CDLL({OPENCL_LIBRARY!r})")
    return error and f"NVIDIA's OpenCL driver does not load ({error})"


def nccl():
    script = "import torch; assert torch.distributed.is_nccl_available(), 'built without NCCL'"
    error = _error_of(TORCH_PYTHON, script)
    return (
        error and f"{TORCH_PYTHON} has no PyTorch with NCCL ({error}); set PYTHON to one that has"
    )


def devices_cgroup():
    if missing := [gpu.node for gpu in _gpus() if not os.path.exists(gpu.node)]:
        return f"there is no {missing[0]}"
    try:
        with cgroup.denying("/dev/zero") as group:
            enforced = ask("node", "/dev/zero", cgroup=group)["open"] == "EPERM"
    except (OSError, subprocess.CalledProcessError) as error:
        return (
            f"cannot use a devices cgroup{', which needs root' if os.geteuid() else ''} ({error})"
        )
    return None if enforced else "this kernel does not enforce a devices cgroup's rules"


def _error_of(python, script):
    try:
        done = subprocess.run([python, "-c", script], capture_output=True, text=True, timeout=180)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
