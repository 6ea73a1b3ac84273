"""Jobs' GPU use over time, for the dashboard's plots. It is kept in memory and never saved."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from gangline.framework.core.state.jobs import Job
from gangline.protocol.executor_messages import DeviceUse

_MOST_POINTS = 240
_FIRST_STEP_S = 2
_MOST_ENDED = 200


@dataclass(frozen=True)
class Plot:
    rank: int
    device_id: str
    points: list[tuple[float, float | None, float | None]]
    """The time, the busy percentage and the memory in MiB."""


@dataclass(slots=True)
class _Series:
    """One device's readings. When full, it drops every second point, so it spans the attempt."""

    step_s: float = _FIRST_STEP_S
    columns: list["array[float]"] = field(default_factory=lambda: [array("d") for _ in range(3)])

    def add(self, now: float, use: DeviceUse) -> None:
        times = self.columns[0]
        if times and now - times[-1] < self.step_s:
            return
        if len(times) == _MOST_POINTS:
            self.step_s = (now - times[0]) / (_MOST_POINTS / 2)
            self.columns = [column[::2] for column in self.columns]
        for column, value in zip(
            self.columns, (now, use.busy_percent, use.memory_mib), strict=True
        ):
            column.append(math.nan if value is None else value)


class GpuHistory:
    """The GPU use of each job's latest attempt, for running jobs and recently ended ones."""

    def __init__(self) -> None:
        self._jobs: dict[int, tuple[int, dict[tuple[int, str], _Series]]] = {}
        self._ended: dict[int, None] = {}
        """The first to end first."""

    def add(self, job: Job, uses: tuple[DeviceUse, ...], now: float) -> None:
        if uses and self._jobs.get(job.id, (0,))[0] != job.attempt.number:
            self._jobs[job.id] = (job.attempt.number, {})
            self._ended.pop(job.id, None)
        for use in uses:
            self._jobs[job.id][1].setdefault((use.rank, use.device_id), _Series()).add(now, use)

    def retire(self, job: Job) -> None:
        if job.id in self._jobs:
            self._ended[job.id] = None
            if len(self._ended) > _MOST_ENDED:
                oldest = next(iter(self._ended))
                del self._ended[oldest], self._jobs[oldest]

    def of(self, job_id: int) -> Iterator[Plot]:
        _, series = self._jobs.get(job_id, (0, {}))
        for key, each in sorted(series.items()):
            points = zip(*each.columns, strict=True)
            yield Plot(*key, [(at, _known(busy), _known(memory)) for at, busy, memory in points])


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value
