"""Describe a rank to the scheduler: whether it runs, how long it has been silent, how it failed."""

import signal
import time

from gangline.executor.inbox import RankExited
from gangline.executor.output import Output
from gangline.protocol.executor_messages import Failure, RankStatus


def rank_status(rank: int, output: Output, exited: RankExited | None) -> RankStatus:
    return RankStatus(
        rank=rank,
        exit_code=exited.exit_code if exited else None,
        silent_s=round(time.monotonic() - output.printed_at, 1),
    )


def rank_failure(exited: RankExited) -> Failure:
    what = f"exited with code {exited.code}"
    if (number := -exited.code) > 0:
        what = f"was killed by signal {number} ({signal.strsignal(number)})"
    if number == signal.SIGKILL:  # as the kernel's out-of-memory killer does
        what += "; if it ran out of memory, raise --memory-per-rank"
    return Failure(
        fault="job",
        message=f"rank {exited.rank} {what}",
        rank=exited.rank,
        exit_code=exited.exit_code,
        at=time.time(),
    )
