"""How a rank's output is stored on disk, both in the sandbox and in the scheduler's copy.

Output is split into segment files of a fixed size, so a byte's offset determines which file holds
it. Only the first segment and the last two are kept. That limits disk use and preserves both the
start and the end of the output.
"""

import re
from collections.abc import Collection

Segment = tuple[int, int]
"""A rank, and the number of one of its files."""

SEGMENT_BYTES = 8 << 20
TAIL_SEGMENTS = 2
RESULT = "result.json"
"""The file in the task's folder that holds its final report.

It preserves the result if the executor dies before it can deliver the report.
"""
MISSING_OUTPUT = "output is missing: "
"""How a task's note begins if it tells of output that never reached the sandbox."""


def task_folder(task_id: str) -> str:
    """Relative to the executor's sandbox."""
    return f"logs/{task_id}"


def upload_folder(task_id: str) -> str:
    return f"uploads/{task_id}"


def exec_name(exec_id: str) -> str:
    """The file in the task's folder with an exec's output, one `ExecChunk` per line."""
    return f"exec-{exec_id}.jsonl"


def segment_name(rank: int, segment: int) -> str:
    return f"rank-{rank}.{segment}.log"


def parse_segment_name(name: str) -> Segment | None:
    match = re.fullmatch(r"rank-(\d{1,9})\.(\d{1,12})\.log", name)
    return (int(match[1]), int(match[2])) if match else None


def kept_segments(segments: Collection[Segment]) -> set[Segment]:
    newest = dict(sorted(segments))
    return {(rank, n) for rank, n in segments if n == 0 or n > newest[rank] - TAIL_SEGMENTS}
