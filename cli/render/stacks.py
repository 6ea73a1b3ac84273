"""Ranks' Python stacks, as `stacks` and `status` print them."""

from collections.abc import Iterator

from gangline.protocol.api_types import JobStacks
from gangline.units import named_ranks


def stack_lines(stacks: JobStacks) -> Iterator[str]:
    """The lines come from users' code, so pass each through `plain`."""
    yield stacks.summary
    for group in stacks.groups:
        yield ""
        yield f"{named_ranks(group.ranks)}: {group.problem or ''}".rstrip()
        for frame in group.frames:
            yield f"  {frame.function} ({frame.file}:{frame.line})"
