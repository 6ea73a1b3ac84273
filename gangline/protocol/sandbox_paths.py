"""How a rank's output lies on disk, in the sandbox and in the scheduler's copy alike.

Output is cut into segments of one size, so a byte's offset names its file. The first segment and
the last two are kept, which bounds the disk and keeps both the head and the tail.
"""

import re

SEGMENT_BYTES = 8 << 20
TAIL_SEGMENTS = 2
RESULT = "result.json"
"""Beside the output: the task's final report, in case its executor dies before delivering it."""


def task_folder(task_id: str) -> str:
    """Relative to the executor's sandbox."""
    return f"logs/{task_id}"


def upload_folder(task_id: str) -> str:
    return f"uploads/{task_id}"


def exec_name(exec_id: str) -> str:
    """Beside the output: a `api_types.ExecChunk` on each line."""
    return f"exec-{exec_id}.jsonl"


def segment_name(rank: int, segment: int) -> str:
    return f"rank-{rank}.{segment}.log"


def parse_segment_name(name: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"rank-(\d{1,9})\.(\d{1,12})\.log", name)
    return (int(match[1]), int(match[2])) if match else None
