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


def unmasked(devices: Sequence[Device], env: Mapping[str, str]) -> list[Device]:
    """The devices that a program with this environment sees, in the order in which it sees them."""
    visible = []
    for vendor, variable in VENDOR_MASKS.items():
        gpus = [device for device in devices if (device.vendor, device.type) == (vendor, "gpu")]
        mask = env.get(variable)
        if mask is None or (vendor == "Intel" and not mask):
            visible += gpus
        elif vendor == "Intel":
            # Entries are `device` or `device.tile`, and their order is ignored.
            numbers = {entry.strip().partition(".")[0] for entry in mask.split(",")}
            visible += [gpu for gpu in gpus if str(gpu.index) in numbers]
        else:
            visible += _selected_by_mask(gpus, mask, env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID")
    return visible + [d for d in devices if d.type != "gpu" or d.vendor not in VENDOR_MASKS]


def _selected_by_mask(gpus: Sequence[Device], mask: str, by_pci: bool) -> list[Device]:
    """The GPUs that the mask lists.

    As in CUDA, the list ends at the first entry that does not identify exactly one new device.
    """
    ordinals = [gpu.cuda.ordinal if gpu.cuda else None for gpu in gpus]
    numbers = [gpu.index for gpu in gpus] if by_pci or None in ordinals else ordinals
    listed: list[Device] = []
    for entry in map(str.strip, mask.split(",")):
        if entry.isdecimal():
            matches = [gpu for gpu, n in zip(gpus, numbers, strict=True) if n == int(entry)][:1]
        else:
            matches = [gpu for gpu in gpus if entry and gpu.id.startswith(entry)]
        if len(matches) != 1 or matches[0] in listed:
            break
        listed += matches
    return listed
