"""Format an inventory for other programs: Mesos agent flags and Spark's discovery output."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gangline.discovery.devices import Device, DiscoveryError
from gangline.discovery.masks import VENDOR_MASKS

_ISOLATORS = ("filesystem/linux", "cgroups/cpu", "cgroups/mem", "cgroups/devices", "gpu/nvidia")


def mesos_flags(devices: Sequence[Device], isolator: bool) -> list[str]:
    """The flags for a Mesos agent. They contain no spaces, so `mesos-agent $(…)` works."""
    ordinary = [device for device in devices if not device.only_on_request] or devices
    if isolator:
        devices = ordinary
        if not all(d.vendor == "NVIDIA" and d.type == "gpu" and not d.parent for d in devices):
            raise DiscoveryError(
                "Mesos's isolator handles only whole NVIDIA GPUs; use gpu_ids here"
            )
        flags = [
            f"--isolation={','.join(_ISOLATORS)}",
            f"--nvidia_gpu_devices={','.join(str(device.index) for device in devices)}",
            f"--resources=gpus:{len(devices)}",
            *_infiniband_flags(),
        ]
    else:
        ids = ",".join(device.id for device in devices)
        flags = [f"--resources=gpus:{len(devices)};gpu_ids:{{{ids}}}"]
    attributes = ";".join(f"{k}:{v}" for k, v in _attributes(ordinary).items() if v is not None)
    return [*flags, f"--attributes={attributes}", "--reconfiguration_policy=additive"]


def _infiniband_flags() -> list[str]:
    """The devices cgroup denies what it is not told of, and NCCL would then silently use TCP."""
    nodes = [path for path in sorted(Path("/dev/infiniband").glob("*")) if path.is_char_device()]
    allowed = [{"device": {"path": str(n)}, "access": {"read": True, "write": True}} for n in nodes]
    value = json.dumps({"allowed_devices": allowed}, separators=(",", ":"))
    return [f"--allowed_devices={value}"] if nodes else []


def spark_resources(devices: Sequence[Device], env: Mapping[str, str]) -> str:
    """The output of a Spark discovery script. Each address is an index into the visible GPUs."""
    gpus = [device for device in devices if device.type != "accelerator"]
    indices: Iterable[int] = range(len(gpus))
    if "GANGLINE_DEVICE_IDS" in env:
        own = [name for name in env["GANGLINE_DEVICE_IDS"].split(",") if name]
        # The job runs on CPU devices, which appear only in its environment variables.
        if not gpus:
            indices = range(len(own))
        elif not any(mask in env for mask in VENDOR_MASKS.values()):
            # The job uses `--visible all`, so other jobs' GPUs are visible too.
            indices = (index for index, device in enumerate(gpus) if device.id in own)
    return json.dumps({"name": "gpu", "addresses": list(map(str, indices))})


def _attributes(devices: Sequence[Device]) -> dict[str, object]:
    """Agent attributes that are true of every device, so each number is the minimum over them."""

    def least(values: Iterable[int | None]) -> int | None:
        known = list(values)
        return None if None in known else min(value or 0 for value in known)

    def text(values: Iterable[str]) -> str:
        return "/".join(sorted({re.sub(r"[^A-Za-z0-9.-]+", "_", value) for value in values}))

    return {
        "gpu_vendor": text(device.vendor for device in devices),
        "gpu_model": text(device.name for device in devices),
        "gpu_compute_units": least(device.compute_units for device in devices),
        "gpu_global_memory_mib": least(device.memory_mib for device in devices),
        "gpu_local_memory_bytes": least(device.local_memory_bytes for device in devices),
    }
