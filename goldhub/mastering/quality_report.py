"""The data quality of an entity type's mastered records, from one scan of them all."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.common.progress import ProgressCallback
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model.identifiers import Int64Array
from goldhub.profiling import data_quality
from goldhub.profiling.data_quality import PropertyCheck, PropertyCounts, QualityCounts
from goldhub.store import quality
from goldhub.store.tables.quality import LoadQuality
from goldhub.store.visibility import can_read_all_entities

type Json = dict[str, Any]
type Example = tuple[str, str, str]  # the record id, the failed condition, and the value or ""

_MAX_EXAMPLES = 3  # per source and property
_MAX_TREND_LOADS = 50


def build_quality_report(session: EntityTypeSession, progress: ProgressCallback) -> Json:
    """Return the totals, a row per source, a row per source and property, and the trend over loads.

    It covers the entities that the user may read, without hidden properties.
    """
    tx = session.tx
    entity = session.merge_config.entity if session.state.merge_rules else None
    rules_by_path: dict[str, Any] = {
        leaf.path: prop.validation
        for leaf, prop in (entity.get_leaf_properties() if entity else ())
        if not tx.access.pii.is_property_hidden(session.type, leaf.path)
    }
    scan = _QualityScan()
    for rows in quality.iter_member_records(tx, session.type):
        scan.add_records(rows, data_quality.check_records(rows["content"], entity, rules_by_path) if entity else [])
        progress("Checking records", scan.record_count, session.state.records)
    sources = sorted(scan.entity_ids)
    # The stored counts cover records that a restricted user may not read.
    loads = quality.list_latest_loads(tx, session.type, _MAX_TREND_LOADS) if can_read_all_entities(tx) else []
    return {
        "type": session.type,
        **_describe_duplicates([ids for arrays in scan.entity_ids.values() for ids in arrays]),
        "sources": [{"source": source, **_describe_duplicates(scan.entity_ids[source])} for source in sources],
        "properties": [scan.describe_property(source, path) for source in sources for path in rules_by_path],
        "trend": [_describe_load(load, set(rules_by_path)) for load in loads],
    }


@dataclass
class _QualityScan:
    """Accumulates batches of records. Keys are a source, or a source and a property path."""

    record_count: int = 0
    counts: QualityCounts = field(default_factory=dict)
    entity_ids: dict[str, list[Int64Array]] = field(default_factory=lambda: defaultdict(list))
    value_hashes: dict[tuple[str, str], list[Int64Array]] = field(default_factory=lambda: defaultdict(list))
    violation_counts: dict[tuple[str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    examples: dict[tuple[str, str], list[Example]] = field(default_factory=lambda: defaultdict(list))

    def add_records(self, rows: pa.Table, checks: list[PropertyCheck]) -> None:
        self.record_count += len(rows)
        data_quality.add_counts(self.counts, checks, rows["source"])
        sources, source_codes = data_quality.encode_sources(rows["source"])

        def split_by_source(row_indices: Int64Array) -> list[tuple[str, Int64Array]]:
            """Return each source with the indices into `row_indices` of its rows."""
            order = np.argsort(codes := source_codes[row_indices], kind="stable")
            return list(
                zip(sources, np.split(order, np.searchsorted(codes[order], range(1, len(sources)))), strict=True)
            )

        entity_ids = rows["entity"].to_numpy()
        for source, indices in split_by_source(np.arange(len(rows))):
            self.entity_ids[source].append(entity_ids[indices])
        for check in checks:
            value_rows, values = check.row_values
            hashes = _hash_texts(values)
            for source, indices in split_by_source(value_rows):
                self.value_hashes[source, check.path].append(hashes[indices])
            for violation in check.violations:
                failures = pa.table({"id": rows["record_id"].take(violation.rows), "value": violation.values})
                for source, indices in split_by_source(violation.rows):
                    self._add_failures((source, check.path), violation.condition, failures.take(indices))

    def _add_failures(self, key: tuple[str, str], condition: str, failures: pa.Table) -> None:
        if len(failures):
            self.violation_counts[key][condition] += len(failures)
            # The smallest record ids, so that the examples do not depend on the order of the scan.
            first_rows = failures.sort_by("id").slice(0, _MAX_EXAMPLES).to_pylist()
            examples = [*self.examples[key], *((row["id"], condition, row["value"] or "") for row in first_rows)]
            self.examples[key] = sorted(examples)[:_MAX_EXAMPLES]

    def describe_property(self, source: str, path: str) -> Json:
        key = source, path
        hashes = np.concatenate(self.value_hashes[key])
        return {
            **_describe_counts(source, path, self.counts[key]),
            "duplicate_rate": _compute_duplicate_rate(len(hashes), len(np.unique(hashes))),
            "violations": dict(self.violation_counts[key]),
            "examples": [
                {"record": f"{source}/{record_id}" if source else record_id, "rule": condition, "value": value or None}
                for record_id, condition, value in self.examples[key]
            ],
        }


def _hash_texts(texts: pa.Array) -> Int64Array:
    with connect_duckdb() as connection:
        return connection.from_arrow(pa.table({"text": texts})).select("hash(text)").to_arrow_table()[0].to_numpy()


def _compute_duplicate_rate(count: int, distinct_count: int) -> float | None:
    return 1 - distinct_count / count if count else None


def _describe_duplicates(entity_id_arrays: list[Int64Array]) -> Json:
    entity_ids = np.concatenate([np.empty(0, np.int64), *entity_id_arrays])
    record_count, entity_count = len(entity_ids), len(np.unique(entity_ids))
    duplicate_rate = _compute_duplicate_rate(record_count, entity_count)
    return {"record_count": record_count, "entity_count": entity_count, "duplicate_rate": duplicate_rate}


def _describe_counts(source: str, path: str, counts: PropertyCounts) -> Json:
    rates = {"completeness": counts.completeness, "validity": counts.validity}
    return {"source": source, "property": path, **asdict(counts), **rates}


def _describe_load(load: LoadQuality, visible_paths: set[str]) -> Json:
    counts = {
        (row["source"], row["property"]): PropertyCounts(**{name: row[name] for name in asdict(PropertyCounts())})
        for row in load.counts
    }
    visible_counts = {key: item for key, item in counts.items() if key[1] in visible_paths}
    total = sum(visible_counts.values(), PropertyCounts())
    return {
        "job_id": load.job_id,
        "time": load.measured_at,
        "loaded_count": sum({source: item.record_count for (source, _), item in counts.items()}.values()),
        "completeness": total.completeness,
        "validity": total.validity,
        "duplicate_rate": _compute_duplicate_rate(load.record_count, load.entity_count),
        "properties": [_describe_counts(*key, item) for key, item in visible_counts.items()],
    }
