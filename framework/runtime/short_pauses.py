"""Keep Python itself from pausing the scheduler's thread for long."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_S = 0.001
_FULL_COLLECTION_EVERY_S = 6 * 3600
_OLDEST = 2


@contextmanager
def short_pauses() -> Iterator[None]:
    """Change two settings of the whole process, for the length of the block.

    A thread that has made a system call waits a whole switch interval for a busy thread to let it
    run again, and one request makes dozens. So the interval is shortened.

    A full collection stops every thread, for a quarter of a second on a large cluster. So what
    survives one is frozen, and later ones pass over it. Reference counting still frees frozen
    objects, and a rare collection of everything frees the cycles among them.
    """
    everything_at = time.monotonic() + _FULL_COLLECTION_EVERY_S

    def freeze_survivors(phase: str, info: dict[str, int]) -> None:
        nonlocal everything_at
        if info["generation"] != _OLDEST:
            return
        if phase == "stop":
            gc.freeze()
        elif time.monotonic() > everything_at:
            everything_at = time.monotonic() + _FULL_COLLECTION_EVERY_S
            gc.unfreeze()

    switch_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_S)
    gc.callbacks.append(freeze_survivors)
    gc.collect()
    gc.collect()  # The collector times itself by how much the last collection left, now nothing.
    try:
        yield
    finally:
        gc.callbacks.remove(freeze_survivors)
        gc.unfreeze()
        sys.setswitchinterval(switch_s)
