"""Detect ranks that have not joined one distributed group, which frameworks do not report."""

import math
import time
from collections.abc import Callable

from gangline.executor.process_tree import ProcessTree
from gangline.launchers import doubled_launcher_advice
from gangline.protocol.executor_messages import Launch

_LOOK_EVERY_S = 2
_STARTUP_S = 30  # By then most scripts have imported their framework and met their peers.
_MIN_TRAINING_S = 5  # A job that ends sooner than this cannot have trained, so it gets no note.
_ALONE = (
    "no rank has opened the gang's rendezvous, so each may be training alone; that is fine if they "
    "are still starting, or share out their work themselves (see docs/frameworks.md)"
)


class WorldCheck:
    """Runs on rank 0's host, where the rendezvous is."""

    def __init__(self, launch: Launch, rendezvous_used: Callable[[], bool]) -> None:
        self._launch, self._rendezvous_used = launch, rendezvous_used
        self._started_at = time.monotonic()
        self._alone = False
        self._launchers: set[str] = set()
        applies = launch.host_index == 0 and launch.world_size > 1 and not launch.script
        self.look_at = self._started_at + _LOOK_EVERY_S if applies else math.inf
        """When to call `look`, on the monotonic clock."""

    @property
    def notes(self) -> list[str]:
        if self._launchers:
            return [doubled_launcher_advice(name) for name in sorted(self._launchers)]
        return [_ALONE] if self._alone else []

    def look(self, succeeded: bool = False) -> None:
        age_s = time.monotonic() - self._started_at
        # Reading the kernel's socket tables would only delay the next gang after a short job.
        if self.look_at == math.inf or (succeeded and age_s < _MIN_TRAINING_S):
            return
        connected = self._rendezvous_used()
        self._alone = not connected and (succeeded or age_s >= _STARTUP_S)
        if not (self._launch.per_host or succeeded) and age_s < _STARTUP_S:
            self._launchers |= ProcessTree().launchers()
        # A closed port stays in the kernel's table for a minute, so later checks can be less
        # frequent without missing it.
        pause_s = _LOOK_EVERY_S if age_s < _STARTUP_S else _STARTUP_S
        self.look_at = math.inf if connected else time.monotonic() + pause_s
