"""Hub metrics for `goldhub status` and Prometheus. No query here reads the document table."""

from dataclasses import dataclass
from typing import Any

from goldhub.store.database import Transaction


@dataclass(frozen=True)
class Metric:
    description: str
    query: str  # returns a `value` column; other columns are labels


# The latest of the last 200 loads that had records of each source.
_LAST_LOAD_RATIO = """
select entity_type, source, property, {0}::float8 / {1} as value from (
    select distinct on (type, source, property) type as entity_type, c.*
    from (select * from load_quality order by id desc limit 200) load, json_to_recordset(counts) c (
        source text, property text, record_count bigint, present_count bigint, checked_count bigint, valid_count bigint)
    order by type, source, property, id desc) latest
where {1} > 0
"""

METRICS = {
    "records": Metric("Mastered records.", "select type as entity_type, records as value from mastering"),
    "entities": Metric("Entities.", "select type as entity_type, entities as value from mastering"),
    "duplicate_ratio": Metric(
        "The share of mastered records that duplicate another.",
        "select type as entity_type, 1 - entities::float8 / records as value from mastering where records > 0",
    ),
    "last_load_completeness_ratio": Metric(
        "The share of the source's last mastered load that has a value for the property.",
        _LAST_LOAD_RATIO.format("present_count", "record_count"),
    ),
    "last_load_validity_ratio": Metric(
        "The share of the checked records in the source's last mastered load that meet the property's rules.",
        _LAST_LOAD_RATIO.format("valid_count", "checked_count"),
    ),
    "pairs_to_review": Metric(
        "Pairs that wait for a steward.",
        "select entity_type, count(*) as value from review_queue group by entity_type",
    ),
    "jobs_running": Metric(
        "Jobs that are running or queued.",
        "select count(*) as value from runner join job on job.id = job_id where ended is null",
    ),
    "jobs": Metric(
        "Jobs that have ended.",
        "select flow, status, count(*) as value from job where ended is not null group by flow, status",
    ),
    "job_last_success_timestamp_seconds": Metric(
        "When the flow last finished without an error.",
        """select flow, extract(epoch from max(ended)) as value
        from job where status = 'finished' group by flow""",
    ),
    "job_last_duration_seconds": Metric(
        "How long the flow's latest job took.",
        """select distinct on (flow) flow, extract(epoch from ended - started) as value
        from job where ended is not null order by flow, ended desc""",
    ),
    "job_last_failed_items": Metric(
        "The failed items of the flow's latest job.",
        """select flow, (select count(*) from failed_item where job_id = latest.id) as value from (
            select distinct on (flow) flow, id from job where ended is not null order by flow, ended desc
        ) latest""",
    ),
    "database_bytes": Metric("The hub's size on disk.", "select pg_database_size(current_database()) as value"),
}


def read_metrics(tx: Transaction) -> dict[str, list[dict[str, Any]]]:
    return {name: tx.fetch_rows(metric.query) for name, metric in METRICS.items()}
