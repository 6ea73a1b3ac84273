"""Group ranks whose Python stacks are alike, so that the odd ones stand out."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby, takewhile

from gangline.protocol.api_types import JobStacks, StackGroup
from gangline.protocol.executor_messages import Frame, RankStack
from gangline.units import named_ranks

_LIBRARY_PATHS = ("site-packages/", "dist-packages/", "lib/python3", "<frozen ")
# How collectives' names begin, in lower case and without underscores.
_COLLECTIVES = ("allreduce", "allgather", "alltoall", "reducescatter", "broadcast", "barrier")
# These wait for collectives that were started earlier, or that a library's C++ starts.
_LIBRARY_WAITS = ("backward", "synchronize")
_MAX_CLAUSES, _MAX_RANGES = 4, 8


def group_stacks(stacks: Iterable[RankStack]) -> JobStacks:
    """A rank with several stacks, as under torchrun, is shown by its oddest."""
    alike: defaultdict[Hashable, list[RankStack]] = defaultdict(list)
    for stack in _oddest_of_each_rank(list(stacks)):
        alike[_likeness(stack)].append(stack)
    groups = [
        StackGroup(
            ranks=tuple(stack.rank for stack in members),
            frames=members[0].frames,
            problem=members[0].problem,
        )
        for members in alike.values()
    ]
    odd = {group.ranks for group in _odd_groups(groups)}
    groups.sort(key=lambda group: (group.ranks not in odd, len(group.ranks)))
    return JobStacks(summary=_summary(groups, odd), groups=tuple(groups))


def odd_ranks(stacks: JobStacks) -> tuple[int, ...]:
    """The ranks that the others seem to wait for. Empty if none stands out."""
    return tuple(sorted(rank for group in _odd_groups(stacks.groups) for rank in group.ranks))


def _likeness(stack: RankStack) -> Hashable:
    """Folders do not count, since each host may have the code in a folder of its own."""
    return stack.problem, *((frame.function, _line_of(frame)) for frame in stack.frames)


def _oddest_of_each_rank(stacks: list[RankStack]) -> list[RankStack]:
    counts = Counter(map(_likeness, stacks))
    stacks.sort(key=lambda stack: (stack.rank, bool(_waits_in(stack)), counts[_likeness(stack)]))
    return [next(own) for _, own in groupby(stacks, key=lambda stack: stack.rank)]


def _odd_groups(groups: Sequence[StackGroup]) -> list[StackGroup]:
    """The groups that are outside a collective, and that differ from the majority.

    Both tests are needed. Two ranks have no majority, and since an NCCL call returns at once, a
    rank can wait for it at any later line. If neither test helps, those with a problem are odd.
    """
    half = sum(len(group.ranks) for group in groups) / 2
    suspects = [group for group in groups if not _waits_in(group)] or list(groups)
    suspects = [group for group in suspects if len(group.ranks) <= half] or suspects
    if len(suspects) == len(groups):
        suspects = [group for group in groups if group.problem]
    return suspects if len(suspects) < len(groups) else []


def _waits_in(stack: RankStack | StackGroup) -> str | None:
    """The collective that it is in, by the name that its caller knows, which is the outermost."""
    if stack.problem:
        return None
    in_libraries = sum(1 for _ in takewhile(_is_library, stack.frames))
    calls = reversed(stack.frames[: in_libraries + 1])
    return next((frame.function for frame in calls if _is_collective(frame)), None)


def _is_collective(frame: Frame) -> bool:
    return (
        frame.function.replace("_", "").lower().startswith(_COLLECTIVES)
        or frame.file.endswith("torch/distributed/distributed_c10d.py")
        or (frame.function in _LIBRARY_WAITS and _is_library(frame))
    )


def _is_library(frame: Frame) -> bool:
    return any(part in frame.file for part in _LIBRARY_PATHS)


def _summary(groups: Sequence[StackGroup], odd: set[tuple[int, ...]]) -> str:
    """The largest group that is not odd comes first, and then the rest in their order."""
    usual = [group for group in groups if group.ranks not in odd]
    first = max(usual, key=lambda group: len(group.ranks), default=None)
    ordered = sorted(groups, key=lambda group: group is not first)
    several_wait = sum(bool(_waits_in(group)) for group in groups) > 1
    clauses = [_clause(group, several_wait) for group in ordered[:_MAX_CLAUSES]]
    if left_out := sum(len(group.ranks) for group in ordered[_MAX_CLAUSES:]):
        clauses.append(f"{left_out} more elsewhere")
    return "; ".join(clauses)


def _clause(group: StackGroup, several_wait: bool) -> str:
    one = len(group.ranks) == 1
    ranks = named_ranks(group.ranks, _MAX_RANGES)
    if group.problem or not group.frames:
        return f"{ranks} {group.problem or 'ran no Python code'}"
    own = next((frame for frame in group.frames if not _is_library(frame)), group.frames[0])
    line = _line_of(own)
    if collective := _waits_in(group):
        where = f" ({line})" if several_wait else ""
        return f"{ranks} {'waits' if one else 'wait'} in {collective}{where}"
    place = f"at {line}" if own.function == "<module>" else f"in {own.function} ({line})"
    return f"{ranks} {'is' if one else 'are'} {place}"


def _line_of(frame: Frame) -> str:
    return f"{frame.file.rpartition('/')[2]}:{frame.line}"
