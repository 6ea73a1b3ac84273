"""Convert between Mesos's Resource messages and our `Resources`."""

from collections.abc import Iterable
from typing import Any

from addict import Dict

from gangline.framework.core.state.resources import NOTHING, Resources


def is_within(role: str, ancestor: str) -> bool:
    return role == ancestor or role.startswith(f"{ancestor}/")


def usable(resources: Iterable[Dict], role: str) -> list[Dict]:
    """The non-revocable resources that `role` may use. Reserved ones come first, to be used up."""

    def is_ours(resource: Dict) -> bool:
        owner = resource.reservations[-1].role if resource.reservations else None
        return owner is None or is_within(role, owner)

    kept = [resource for resource in resources if "revocable" not in resource and is_ours(resource)]
    return sorted(kept, key=lambda resource: -len(resource.reservations))


def amounts(resources: Iterable[Dict]) -> Resources:
    return sum(map(_amount, resources), NOTHING)


class Pool:
    """The resources of the offers in one ACCEPT call, to be divided among tasks and executors.

    Each piece taken keeps the allocation info and reservations of the resource that it came from.
    """

    def __init__(self, resources: Iterable[Dict]) -> None:
        self._left = [(resource, _amount(resource)) for resource in resources]

    def take(self, wanted: Resources) -> list[dict[str, Any]]:
        pieces = []
        for index, (resource, left) in enumerate(self._left):
            piece = left.at_most(wanted)
            if piece != NOTHING:
                pieces.append({**resource.to_dict(), **_value(piece)})
                self._left[index] = (resource, left - piece)
                wanted -= piece
        return pieces


def _amount(resource: Dict) -> Resources:
    match resource.name, resource.type:
        case "gpus", "SCALAR":
            return Resources(gpus=int(resource.scalar.value))
        case "cpus", "SCALAR":
            return Resources(millicpus=round(resource.scalar.value * 1000))
        case "mem", "SCALAR":
            return Resources(memory_mib=int(resource.scalar.value))
        case "ports", "RANGES":
            return Resources(ports=tuple((r.begin, r.end) for r in resource.ranges.range))
        case "gpu_ids", "SET":
            return Resources(gpu_ids=frozenset(resource.set.item))
    return NOTHING


def _value(piece: Resources) -> dict[str, Any]:
    if piece.ports:
        return {"ranges": {"range": [{"begin": low, "end": high} for low, high in piece.ports]}}
    if piece.gpu_ids:
        return {"set": {"item": sorted(piece.gpu_ids)}}
    return {"scalar": {"value": piece.gpus or piece.memory_mib or piece.millicpus / 1000}}
