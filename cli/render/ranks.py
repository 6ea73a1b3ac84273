"""Ranks and their states, in few lines however large the gang."""

import itertools
from collections.abc import Iterable, Sequence


def named_ranks(ranks: Sequence[int]) -> str:
    """Like `rank 2` or `ranks 0-1, 3`. The ranks must be in order."""
    runs = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    spans = ", ".join(_span(rank for _, rank in run) for _, run in runs)
    return f"rank {spans}" if len(ranks) == 1 else f"ranks {spans}"


def _span(ranks: Iterable[int]) -> str:
    first, *rest = ranks
    return f"{first}-{rest[-1]}" if rest else str(first)
