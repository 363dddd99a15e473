"""A hub's health and metrics."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from goldhub.api.service import HubService
from goldhub.flows.recovery import recover_dead_jobs
from goldhub.lineage import delivery
from goldhub.lineage.outbox import Backlog
from goldhub.store import metrics

if TYPE_CHECKING:
    from prometheus_client import Metric


class MonitoringService(HubService):
    def get_latest_revision_time(self) -> datetime | None:
        """Return the time of the latest write. Raises ServiceError if the database is unreachable."""
        with self.session.store.open_snapshot() as tx:
            return tx.get_latest_revision_time()

    def get_metric_rows(self) -> dict[str, list[dict[str, Any]]]:
        """Return the rows of each metric by name. A row holds a `value` and its labels."""
        recover_dead_jobs(self.session.store)
        with self.session.store.open_snapshot() as tx:
            return metrics.read_metrics(tx)

    def collect_metrics(self) -> Iterator[Metric]:
        """Yield the metrics as Prometheus gauges, as a collector's `collect` method does."""
        from prometheus_client import Metric

        for name, rows in self.get_metric_rows().items():
            metric = Metric(f"goldhub_{name}", metrics.METRICS[name].description, "gauge")
            for row in rows:
                value = float(row.pop("value"))
                metric.add_sample(metric.name, row, value)
            yield metric

    def get_lineage_backlogs(self) -> list[Backlog]:
        return delivery.list_backlogs(self.session.store)
