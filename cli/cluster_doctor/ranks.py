"""Compare what the drivers showed each rank with the device that it was given."""

from collections.abc import Iterator, Mapping, Sequence

from gangline.discovery import Device
from gangline.discovery.doctor import Finding
from gangline.executor.checks import DriverView
from gangline.units import counted, listed

_MASK_CURE = (
    "check that nothing on the host, such as a sitecustomize.py, changes the ranks' device "
    "variables, and that `gangline devices` there agrees with `gangline devices --cluster`"
)


def check_views(views: Mapping[Device, DriverView]) -> Iterator[Finding]:
    """`views` has each rank's view by its device, for a job with `visible: rank`."""
    wrong = [finding for own, view in views.items() for finding in _mismatches(own, view)]
    yield from wrong
    if all(own.type == "cpu" for own in views) and not wrong:
        if any(own.opencl for own in views):
            yield Finding("ok", "each rank selects its own CPU device")
    elif not wrong:
        yield Finding("ok", f"each of {counted(len(views), 'rank')} sees only its own device")
    modes = {
        own.id: view.persistent.get(own.parent or own.uuid or "") for own, view in views.items()
    }
    if off := [name for name, mode in modes.items() if mode is False]:
        yield Finding(
            "warning",
            f"persistence mode is off on {listed(off)}, so every job waits for the GPU to start",
            "run `sudo nvidia-smi -pm 1`, and have nvidia-persistenced set it at boot",
        )
    elif any(modes.values()):
        yield Finding("ok", "persistence mode is on")


def check_isolation(own: Device, view: DriverView, devices: Sequence[Device]) -> Finding:
    """For a job with one of the host's `devices`, under Mesos's isolator."""
    others = (f"/dev/nvidia{d.cuda.minor_number}" for d in devices if d.cuda and d.id != own.id)
    if opened := [node for node in others if node not in view.denied_nodes]:
        return Finding(
            "problem",
            f"a job with only {own.id} is not denied {listed(opened)}",
            "give the agent --isolation=cgroups/devices,gpu/nvidia, and keep the GPUs' files out "
            "of its --allowed_devices",
        )
    return next(_mismatches(own, view), Finding("ok", "a job with one GPU is denied the others"))


def _mismatches(own: Device, view: DriverView) -> Iterator[Finding]:
    rank = f"the rank of {own.id}"
    matches = [_is_same(seen, own) for seen in view.cuda]
    if matches != [True] and (matches or own.cuda):
        yield Finding("problem", f"CUDA shows {rank} {_names(view.cuda)}", _MASK_CURE)
    if own.opencl and not (view.selected and _is_same(view.selected, own)):
        chosen = _names([view.selected] if view.selected else [])
        yield Finding("problem", f"PYOPENCL_CTX gives {rank} {chosen}", _MASK_CURE)
    if others := [d for d in view.opencl if d.type == "gpu" and not _is_same(d, own)]:
        yield Finding(
            "warning",
            f"OpenCL also shows {rank} {_names(others)}",
            "some drivers, such as Mesa's, hide nothing; have programs select by PYOPENCL_CTX",
        )


def _is_same(seen: Device, own: Device) -> bool:
    """By the best evidence that both have."""
    if own.type == "cpu" and seen.opencl and own.opencl:  # No mask renumbers these.
        return (seen.type, seen.opencl.device_index) == ("cpu", own.opencl.device_index)
    if own.uuid and seen.uuid:
        return seen.uuid in (own.uuid, own.parent)  # CUDA gives a MIG slice its GPU's UUID.
    if own.pci_address and seen.pci_address:
        return seen.pci_address[-7:] == own.pci_address[-7:]  # AMD's driver gives no PCI domain.
    return (seen.vendor, seen.type) == (own.vendor, own.type)


def _names(devices: Sequence[Device]) -> str:
    def name(device: Device) -> str:
        place = f" (device {device.opencl.device_index})" if device.opencl else ""
        return device.uuid or device.pci_address or f"{device.name}{place}"

    return listed([name(device) for device in devices]) if devices else "no device"
