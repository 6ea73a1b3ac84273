"""Ranks and their states, in few lines however large the gang."""

from collections.abc import Iterable, Iterator, Sequence

from gangline.protocol.executor_messages import RankStatus
from gangline.units import format_seconds, named_ranks

_MOST_SINGLE_LINES = 8
_ALIKE_S = 10


def rank_lines(statuses: Sequence[RankStatus]) -> Iterator[str]:
    """The ranks that have exited, then those that are running."""
    for code in sorted({each.exit_code for each in statuses if each.exit_code is not None}):
        ranks = [each.rank for each in statuses if each.exit_code == code]
        yield f"{named_ranks(ranks)}: exited with code {code}"
    running = [each for each in statuses if each.exit_code is None]
    few = len(running) <= _MOST_SINGLE_LINES
    for group in ([each] for each in running) if few else _by_silence(running):
        least, most = format_seconds(group[0].silent_s), format_seconds(group[-1].silent_s)
        silence = least if least == most else f"{least} to {most}"
        yield f"{named_ranks([each.rank for each in group])}: running, silent for {silence}"


def _by_silence(statuses: Iterable[RankStatus]) -> list[list[RankStatus]]:
    """Start a new group wherever the silence more than doubles. The longest silent come first."""
    groups: list[list[RankStatus]] = []
    for each in sorted(statuses, key=lambda each: each.silent_s):
        if not groups or each.silent_s > 2 * groups[-1][-1].silent_s + _ALIKE_S:
            groups.append([])
        groups[-1].append(each)
    return groups[::-1]
