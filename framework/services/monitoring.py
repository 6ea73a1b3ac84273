"""How the server itself is doing, for /health, /metrics and the dashboard's banner."""

from prometheus_client.core import GaugeMetricFamily

from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.output.job_output import JobOutput
from gangline.framework.runtime.uploads import Uploads
from gangline.framework.store.database import Store
from gangline.protocol.api_types import Health

_NO_MASTER = (
    "the scheduler is not connected to the Mesos master, so no job starts, and what it knows of "
    "hosts and running jobs may be out of date"
)


class MonitoringService:
    def __init__(
        self, loop: SchedulerLoop, store: Store, logs: JobOutput, uploads: Uploads
    ) -> None:
        self._loop, self._store, self._logs, self._uploads = loop, store, logs, uploads

    def health(self) -> Health:
        """It never waits, and names no path, job or user: anyone may ask."""
        problems = tuple(filter(None, (self._loop.trouble(), self._store.trouble())))
        return Health(ok=not problems, problems=problems)

    def problems(self) -> tuple[str, ...]:
        """Those of `health`, and a lost master, which is no fault of this server's."""
        lost = () if self._loop.connected else (_NO_MASTER,)
        return (*self.health().problems, *lost)

    def metrics(self) -> bytes:
        """In Prometheus's text format."""
        metrics, sizes = self._loop.metrics, self._store.sizes()
        disk = GaugeMetricFamily("gangline_disk_bytes", "On the store's disk.", labels=["use"])
        for use, size in {
            "store": sizes.database_bytes + sizes.wal_bytes,
            "output": self._logs.kept_bytes,
            "uploads": self._uploads.total_bytes(),
            "free": sizes.free_bytes,
            "reserve": sizes.reserve_bytes,
        }.items():
            disk.add_metric([use], size)
        healthy = GaugeMetricFamily("gangline_healthy", "1 if /health is ok.", self.health().ok)
        return metrics.render([*self._loop.query_in_slices(metrics.snapshot), healthy, disk])
