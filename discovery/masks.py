"""Masks: the environment variables, such as CUDA_VISIBLE_DEVICES, that make drivers hide GPUs."""

from collections.abc import Mapping, Sequence

from gangline.discovery.devices import Device

VENDOR_MASKS = {
    "NVIDIA": "CUDA_VISIBLE_DEVICES",
    "AMD": "ROCR_VISIBLE_DEVICES",
    "Intel": "ZE_AFFINITY_MASK",
}
MASKS = frozenset(
    {
        *VENDOR_MASKS.values(),
        "CUDA_DEVICE_ORDER",
        "GPU_DEVICE_ORDINAL",
        "HIP_VISIBLE_DEVICES",
        "ONEAPI_DEVICE_SELECTOR",
        "PYOPENCL_CTX",
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    }
)


def obeys_mask(device: Device) -> bool:
    """Whether a GPU's OpenCL platform is its vendor's own. Others, such as Mesa's, obey no mask."""
    if device.type != "gpu" or device.vendor not in VENDOR_MASKS or not device.opencl:
        return False
    return device.vendor in device.opencl.platform


def intel_order(gpu: Device, by_pci: bool) -> tuple[bool, str]:
    """The key by which Intel's driver sorts GPUs before it applies its mask."""
    return not by_pci and gpu.subtype == "integrated", (gpu.pci_address or "").rjust(16, "0")


def unmasked(devices: Sequence[Device], env: Mapping[str, str]) -> list[Device]:
    """The devices that a program with this environment sees, in the order in which it sees them."""
    gpus = {v: [d for d in devices if (d.vendor, d.type) == (v, "gpu")] for v in VENDOR_MASKS}
    return [
        *_nvidia(gpus["NVIDIA"], env),
        *_amd(gpus["AMD"], env, beside_nvidia=bool(gpus["NVIDIA"])),
        *_intel(gpus["Intel"], env),
        *(d for d in devices if d.type != "gpu" or d.vendor not in VENDOR_MASKS),
    ]


def _nvidia(gpus: list[Device], env: Mapping[str, str]) -> list[Device]:
    numbers = [gpu.cuda.ordinal if gpu.cuda else None for gpu in gpus]
    if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or None in numbers:
        numbers = [gpu.index for gpu in gpus]
    return _selected(gpus, numbers, env.get("CUDA_VISIBLE_DEVICES"))


def _amd(gpus: list[Device], env: Mapping[str, str], beside_nvidia: bool) -> list[Device]:
    """ROCm's mask comes first. HIP and OpenCL each have a second, which counts what is left.

    A GPU must pass both of those, since we cannot know which a job will use.
    """
    gpus = _selected(gpus, [gpu.index for gpu in gpus], env.get("ROCR_VISIBLE_DEVICES"))

    def second(mask: str | None) -> list[Device]:
        # Here an empty mask hides nothing, and a repeated entry does not end the list.
        entries = ",".join(dict.fromkeys(mask.split(","))) if mask else None
        return _selected(gpus, range(len(gpus)), entries)

    cudas = None if beside_nvidia else env.get("CUDA_VISIBLE_DEVICES")
    for_opencl = second(env.get("GPU_DEVICE_ORDINAL"))
    return [gpu for gpu in second(env.get("HIP_VISIBLE_DEVICES") or cudas) if gpu in for_opencl]


def _intel(gpus: list[Device], env: Mapping[str, str]) -> list[Device]:
    if not (mask := env.get("ZE_AFFINITY_MASK")):
        return gpus
    # Entries are `device` or `device.tile`, and their order is ignored.
    wanted = {entry.strip().partition(".")[0] for entry in mask.split(",")}
    if env.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") == "1":
        ordered = sorted(gpus, key=lambda gpu: intel_order(gpu, by_pci=True))
        return [gpu for number, gpu in enumerate(ordered) if str(number) in wanted]
    return [gpu for gpu in gpus if str(gpu.index) in wanted]


def _selected(gpus: list[Device], numbers: Sequence[int | None], mask: str | None) -> list[Device]:
    """The GPUs that the mask lists, by number or by the start of a UUID.

    As in CUDA, the list ends at the first entry that does not identify exactly one new device.
    """
    if mask is None:
        return gpus
    listed: list[Device] = []
    for entry in map(str.strip, mask.lower().split(",")):
        if entry.isdecimal():
            matches = [gpu for gpu, n in zip(gpus, numbers, strict=True) if n == int(entry)][:1]
        else:
            matches = [g for g in gpus if entry and (g.rocm_uuid or g.id).lower().startswith(entry)]
        if len(matches) != 1 or matches[0] in listed:
            break
        listed += matches
    return listed
