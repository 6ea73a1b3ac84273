"""Whether a device and its agent meet a job's requirements."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from gangline.discovery import Device
from gangline.framework.core.state.demand import Demand
from gangline.spec.requirements import ATTRIBUTE, HOST, Requirement, parse_requirement, version
from gangline.units import format_bytes

_ONE_RANK_ONLY = "a whole GPU (MIG slices go to one-rank jobs only)"
_NOT_ASKED_FOR = "a GPU (other accelerators go to jobs that require type=accelerator)"
_NOT_INTEGRATED = "a GPU card (integrated GPUs go to jobs that require type=integrated)"
_NO_SIMULATOR = "a real GPU (simulators go to jobs that require type=simulator)"


def unmet_by_agent(demand: Demand, hostname: str, attributes: Mapping[str, str]) -> list[str]:
    unmet = []
    for text in filter(is_about_agent, demand.require):
        requirement = parse_requirement(text)
        if requirement.key == HOST:
            values = host_names(hostname)
        else:
            name = requirement.key.removeprefix(ATTRIBUTE)
            values = [attributes[name]] if name in attributes else []
        if not requirement.holds(values):
            unmet.append(text)
    return unmet


def host_names(hostname: str) -> list[str]:
    """An agent answers to its full name and, unless that is an address, to its short one."""
    full = hostname.lower()
    short = full.partition(".")[0]
    return [full] if short.isdecimal() else [full, short]


def about_host_names(demand: Demand) -> tuple[str, ...]:
    return tuple(text for text in demand.require if parse_requirement(text).key == HOST)


def unmet_by_device(demand: Demand, device: Device) -> list[str]:
    texts = [text for text in demand.require if not is_about_agent(text)]
    requirements = list(map(parse_requirement, texts))
    known = facts(device)
    unmet = [t for t, r in zip(texts, requirements, strict=True) if not r.holds(known[r.key])]
    if device.type == "accelerator" and not any(r.key == "type" for r in requirements):
        unmet.append(_NOT_ASKED_FOR)
    if device.only_on_request and not any(_asks_for(device, each) for each in requirements):
        unmet.append(_NO_SIMULATOR if device.subtype == "simulator" else _NOT_INTEGRATED)
    if device.is_slice and demand.gpus > 1:
        unmet.append(_ONE_RANK_ONLY)
    return unmet


def _asks_for(device: Device, requirement: Requirement) -> bool:
    """Naming the vendor is not enough: `vendor=AMD` means that a job was built for ROCm."""
    names = {"model": facts(device)["model"], "type": (device.subtype or "",)}
    return not requirement.negated and requirement.holds(names.get(requirement.key, ()))


def is_about_agent(text: str) -> bool:
    key = parse_requirement(text).key
    return key == HOST or key.startswith(ATTRIBUTE)


def facts(device: Device) -> dict[str, tuple[Any, ...]]:
    """A device's values for each key of a requirement. An unknown one has none."""
    cuda = device.cuda
    single = {
        "vendor": device.vendor.lower(),
        "memory": device.memory_mib and device.memory_mib << 20,
        "local_memory": device.local_memory_bytes,
        "compute_units": device.compute_units,
        "compute_capability": _version(cuda.compute_capability if cuda else None),
        "cuda_version": _version(cuda.version if cuda else None),
        "opencl_version": _version(device.opencl_version),
    }
    several = {
        "model": tuple(map(str.lower, (device.name, *device.other_names))),
        "type": (device.subtype, device.type) if device.subtype else (device.type,),
        "extension": tuple(map(str.lower, device.opencl.extensions)) if device.opencl else (),
    }
    return {k: () if v is None else (v,) for k, v in single.items()} | several


def traits(device: Device) -> Hashable:
    """Devices with the same traits meet the same requirements."""
    return device.is_slice, device.only_on_request, *facts(device).values()


def nearest(demand: Demand, devices: Iterable[Device]) -> Device | None:
    """The device that fails the fewest requirements, and by the least."""

    def distance(device: Device) -> tuple[int, float]:
        unmet = unmet_by_device(demand, device)
        return len(unmet), sum(_gap(text, device) for text in unmet if text in demand.require)

    return min((d for d in devices if unmet_by_device(demand, d)), key=distance, default=None)


def describe_lack(demand: Demand, text: str, device: Device) -> str:
    """Such as `24 GiB`, for the requirement `memory>=40GiB`."""
    if text not in demand.require:
        return ""
    key = parse_requirement(text).key
    values: Sequence[Any] = facts(device)[key]
    words = key.replace("_", " ")
    if key in ("model", "extension"):
        return ""
    if not values:
        return f", with no known {words}"
    if key.endswith("memory"):
        return f", with {format_bytes(values[0], exact=True)} of {words}"
    value = ".".join(map(str, values[0][:2])) if isinstance(values[0], tuple) else values[0]
    return f", with {words} {value}"


def _version(text: str | None) -> tuple[int, ...] | None:
    try:
        return version(text or "")
    except ValueError:
        return None


def _gap(text: str, device: Device) -> float:
    requirement = parse_requirement(text)
    values = facts(device)[requirement.key]
    if not values or isinstance(values[0], str):
        return 1
    has, wanted = (
        v[0] + v[1] / 100 if isinstance(v, tuple) else v for v in (values[0], requirement.values[0])
    )
    return float(abs(has - wanted) / max(has, wanted, 1))
