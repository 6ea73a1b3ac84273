"""Choose the devices of one host that will work best together."""

import itertools
import math
from collections.abc import Iterable, Sequence

from gangline.discovery.devices import Device

# Pairs are scored, because a mesh such as the DGX-1's is no hierarchy.
_PCIE_SCORES = {"SYS": 10, "NODE": 20, "PHB": 30, "PXB": 40, "PIX": 50}
_NVLINK_SCORE = 100
_SAME_MODEL_SCORE = 10_000  # A gang runs at the pace of its slowest GPU.
_MOST_COMBINATIONS = 1000


def best_connected(free: Sequence[Device], count: int) -> list[Device]:
    """The best-connected set, and of equals, the one that leaves the best set for others."""
    scores = [[_score(one, other) for other in free] for one in free]
    everyone = range(len(free))
    totals = list(map(sum, scores))

    def merit(chosen: Sequence[int]) -> tuple[int, int]:
        within = sum(scores[one][other] for one, other in itertools.combinations(chosen, 2))
        return within, -sum(totals[one] for one in chosen)  # The rest keep what these lack.

    candidates: Iterable[Sequence[int]]
    if math.comb(len(free), count) <= _MOST_COMBINATIONS:
        candidates = itertools.combinations(everyone, count)
    else:
        candidates = (_grown_from(seed, scores, count) for seed in everyone)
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
