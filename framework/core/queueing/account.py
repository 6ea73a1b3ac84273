"""The recent GPU time of one user or team."""

import math
from dataclasses import dataclass

from gangline.framework.core.state.jobs import Attempt

_HALF_LIFE_S = 86400
_DECAY = math.log(2) / _HALF_LIFE_S
# A launch counts at once as this much use, so that fair share also works within one pass.
_COMMITTED_S = 60


@dataclass(slots=True)
class Account:
    gpus: float = 0
    """In use now. It has a fraction only where teams' GPUs are divided by their weights."""
    gpu_seconds: float = 0
    """Past use, which decays, as it stood at the time `at`."""
    at: float = 0

    def recent(self, now: float) -> float:
        kept = math.exp(_DECAY * (self.at - now)) if now > self.at else 1
        return self.gpu_seconds * kept + self.gpus * (1 - kept) / _DECAY

    def load(self, now: float) -> float:
        """What fair share compares."""
        return self.recent(now) + self.gpus * _COMMITTED_S

    def change(self, now: float, gpus: float, gpu_seconds: float) -> None:
        self.gpu_seconds, self.at = self.recent(now) + gpu_seconds, now
        self.gpus += gpus


def decayed_gpu_s(attempt: Attempt, until: float, now: float) -> float:
    """What an attempt's use up to `until` counts for now."""
    began, ended = (math.exp(-_DECAY * max(0, now - at)) for at in (attempt.launched_at, until))
    return attempt.gpus * (ended - began) / _DECAY
