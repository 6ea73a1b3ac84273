"""Prometheus metrics. Everything except `render` must run on the scheduler's thread."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.jobs import Job
from gangline.protocol.api_types import FINAL_STATES

_WAITS_S = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)
_LATENCIES_S = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
_GPU_STATES = ("running", "held", "idle")
# The label is `job_id` because Prometheus reserves `job`.
_DEVICE_LABELS = ("host", "device", "job_id", "user")


class Metrics:
    def __init__(self, now: float) -> None:
        self._at = now
        self._gpus = dict.fromkeys(_GPU_STATES, 0)
        registry = self._registry = CollectorRegistry()
        self._waits = Histogram(
            "gangline_wait_seconds",
            "From entering the queue to the first launch.",
            buckets=_WAITS_S,
            registry=registry,
        )
        self._latencies = Histogram(
            "gangline_launch_latency_seconds",
            "From accepting offers until every rank runs.",
            buckets=_LATENCIES_S,
            registry=registry,
        )
        self._ended = Counter("gangline_jobs_ended", "By state.", ["state"], registry=registry)
        self._stalls = Counter("gangline_stalls", "Attempts that stalled.", registry=registry)
        self._gpu_time = Counter("gangline_gpu_seconds", "By state.", ["state"], registry=registry)
        self._gpu_seconds = {state: self._gpu_time.labels(state) for state in _GPU_STATES}
        for state in FINAL_STATES:
            self._ended.labels(state)

    def tick(self, core: Scheduler, now: float) -> None:
        """Add the GPU time since the last call, at the previous GPU counts, then recount."""
        for state, gpus in self._gpus.items():
            self._gpu_seconds[state].inc(gpus * max(0, now - self._at))
        total, running, held = core.gpu_counts()
        self._gpus = {"running": running, "held": held, "idle": max(0, total - running - held)}
        self._at = now

    def observe(self, job: Job, since: float) -> None:
        """Record the job's first launch, start and stalls that came after `since`, and its end."""
        if job.current_attempts and job.current_attempts[0].launched_at > since:
            self._waits.observe(job.current_attempts[0].launched_at - job.waiting_since)
        if job.current_attempts and (job.attempt.started_at or 0) > since:
            self._latencies.observe((job.attempt.started_at or 0) - job.attempt.launched_at)
        self._stalls.inc(sum(bool(a.stacks) and (a.ended_at or 0) > since for a in job.attempts))
        if job.finished and not job.sweep:
            self._ended.labels(job.state).inc()

    def snapshot(self, core: Scheduler) -> Iterator[Metric | None]:
        """For a query in slices."""
        jobs = GaugeMetricFamily("gangline_jobs", "Unfinished jobs.", labels=["state"])
        counts: Tally[str] = Tally()
        for job in list(core.unfinished_jobs()):
            counts[job.state] += not job.sweep
            yield None
        for state in ("pending", "starting", "running"):
            jobs.add_metric([state], counts[state])
        gpus = GaugeMetricFamily("gangline_gpus", "The agents' GPUs.", labels=["state"])
        for name, count in self._gpus.items():
            gpus.add_metric([name], count)
        connected = GaugeMetricFamily("gangline_connected", "1 with a master.", int(core.connected))
        busy = GaugeMetricFamily(
            "gangline_device_busy_ratio", "From 0 to 1.", labels=_DEVICE_LABELS
        )
        memory = GaugeMetricFamily("gangline_device_memory_bytes", "In use.", labels=_DEVICE_LABELS)
        for job, task in list(core.live_tasks()):
            for use in task.use:
                labels = (task.hostname, use.device_id, str(job.id), job.user)
                if use.busy_percent is not None:
                    busy.add_metric(labels, use.busy_percent / 100)
                if use.memory_mib is not None:
                    memory.add_metric(labels, use.memory_mib << 20)
            yield None
        cordons = GaugeMetricFamily(
            "gangline_cordons", "1 for each cordon.", labels=["host", "device", "cause"]
        )
        for cordon in core.cordons():
            cordons.add_metric([cordon.host, cordon.device or "", cordon.cause], 1)
        yield from (jobs, gpus, connected, busy, memory, cordons)

    def render(self, snapshot: Sequence[Metric]) -> bytes:
        return generate_latest(_Fixed([*self._registry.collect(), *snapshot]))


@dataclass(frozen=True)
class _Fixed(Collector):
    metrics: Sequence[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics
