"""Group ranks whose Python stacks are alike, so that the odd ones stand out."""

from collections import defaultdict
from collections.abc import Iterable

from gangline.protocol.api_types import JobStacks, StackGroup
from gangline.protocol.executor_messages import Frame, RankStack


def group_stacks(stacks: Iterable[RankStack]) -> JobStacks:
    alike: defaultdict[tuple[tuple[Frame, ...], str | None], list[int]] = defaultdict(list)
    for stack in sorted(stacks, key=lambda stack: stack.rank):
        alike[stack.frames, stack.problem].append(stack.rank)
    groups = [
        StackGroup(ranks=tuple(ranks), frames=frames, problem=problem)
        for (frames, problem), ranks in alike.items()
    ]
    groups.sort(key=lambda group: len(group.ranks))
    return JobStacks(summary="; ".join(map(_describe, groups)), groups=tuple(groups))


def odd_ranks(stacks: JobStacks) -> tuple[int, ...]:
    """The ranks that the others seem to wait for. Empty if none stands out."""
    first, *others = stacks.groups
    return first.ranks if others and len(first.ranks) < len(others[-1].ranks) else ()


def _describe(group: StackGroup) -> str:
    ranks = ", ".join(map(str, group.ranks))
    return f"rank {ranks}: {group.frames[0].function if group.frames else group.problem}"
