"""How the server itself is doing, for /health and /metrics."""

from prometheus_client.core import GaugeMetricFamily

from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.store.database import Store
from gangline.protocol.api_types import Health


class MonitoringService:
    def __init__(self, loop: SchedulerLoop, store: Store) -> None:
        self._loop, self._store = loop, store

    def health(self) -> Health:
        """It never waits, and names no path, job or user: anyone may ask."""
        problems = tuple(filter(None, (self._loop.trouble(), self._store.trouble())))
        return Health(ok=not problems, problems=problems)

    def metrics(self) -> bytes:
        """In Prometheus's text format."""
        metrics, sizes = self._loop.metrics, self._store.sizes()
        disk = GaugeMetricFamily("gangline_disk_bytes", "On the store's disk.", labels=["use"])
        for use, size in {
            "store": sizes.database_bytes + sizes.wal_bytes,
            "free": sizes.free_bytes,
            "reserve": sizes.reserve_bytes,
        }.items():
            disk.add_metric([use], size)
        healthy = GaugeMetricFamily("gangline_healthy", "1 if /health is ok.", self.health().ok)
        return metrics.render([*self._loop.query_in_slices(metrics.snapshot), healthy, disk])
