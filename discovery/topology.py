"""Choose the devices of one host that will work best together."""

import itertools
import math
from collections.abc import Iterable, Sequence

from gangline.discovery.devices import Device

# We score each pair of GPUs, because a mesh such as the DGX-1's cannot be described as a tree.
_PCIE_SCORES = {"SYS": 10, "NODE": 20, "PHB": 30, "PXB": 40, "PIX": 50}
_NVLINK_SCORE = 100
_SAME_MODEL_SCORE = 10_000  # A gang runs at the pace of its slowest GPU.
_MAX_COMBINATIONS = 1000


def best_connected(free: Sequence[Device], count: int) -> list[Device]:
    """Choose the `count` best-connected devices.

    Cards come before integrated GPUs and simulators. If several sets tie, choose the one that
    leaves the best-connected devices free for other jobs.
    """
    scores = [[_score(one, other) for other in free] for one in free]
    indices = range(len(free))
    totals = list(map(sum, scores))

    def merit(chosen: Sequence[int]) -> tuple[int, int, int]:
        cards = sum(not free[one].only_on_request for one in chosen)
        within = sum(scores[one][other] for one, other in itertools.combinations(chosen, 2))
        # The fewer links the chosen devices have in total, the more the remaining devices keep.
        return cards, within, -sum(totals[one] for one in chosen)

    candidates: Iterable[Sequence[int]]
    if math.comb(len(free), count) <= _MAX_COMBINATIONS:
        candidates = itertools.combinations(indices, count)
    else:
        candidates = (_grown_from(seed, scores, count) for seed in indices)
    return [free[index] for index in sorted(max(candidates, key=merit))]


def _grown_from(seed: int, scores: list[list[int]], count: int) -> list[int]:
    chosen = [seed]
    while len(chosen) < count:
        rest = (index for index in range(len(scores)) if index not in chosen)
        chosen.append(max(rest, key=lambda index: sum(scores[index][each] for each in chosen)))
    return chosen


def _score(one: Device, other: Device) -> int:
    if one is other:
        return 0
    kind = one.link_to(other) or ""
    link = _NVLINK_SCORE * int(kind[2:]) if kind.startswith("NV") else _PCIE_SCORES.get(kind, 0)
    return link + _SAME_MODEL_SCORE * (one.name == other.name)
