"""Accuracy of a clustering against ground truth: pairwise and B-cubed metrics (Bagga and Baldwin, 1998)."""

import pyarrow as pa

from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.common.errors import InputError

_LABEL_COLUMNS = ("entity_id", "cluster", "cluster_id", "entity")

_METRICS_SQL = """
-- A record that has no label is an entity of its own.
with labelled as (
    select coalesce('+' || nullif(found.label, ''), '-' || truth.row) as ours,
           coalesce('+' || nullif(truth.label, ''), '-' || truth.row) as theirs,
           found.id is null as absent
    from (select *, row_number() over () as row from truth) truth left join found using (source, id)
), cells as (
    select count(*) as n, count(*) filter (absent) as absent,
           sum(count(*)) over (partition by ours) as ours_size,
           sum(count(*)) over (partition by theirs) as theirs_size
    from labelled group by ours, theirs
)
select sum(n), sum(absent), sum(n * (n - 1)) // 2,
       sum(n * (ours_size - 1)) // 2, sum(n * (theirs_size - 1)) // 2,
       sum(n * n / ours_size), sum(n * n / theirs_size), sum(n / ours_size), sum(n / theirs_size)
from cells
"""


def evaluate_clustering(predicted: pa.Table, truth: pa.Table, predicted_name: str, truth_name: str) -> dict[str, float]:
    """Return the metrics of `predicted` against `truth`. Only records in `truth` are scored.

    Precision is 1 if there are no predicted pairs, and recall is 1 if there are no true pairs.
    """
    by_source = "source" in predicted.column_names and "source" in truth.column_names
    with connect_duckdb() as connection:
        for view_name, table, input_name in (("found", predicted, predicted_name), ("truth", truth, truth_name)):
            connection.register(view_name, _select_label_columns(table, input_name, by_source))
            duplicate_ids = (
                connection.table(view_name)
                .aggregate("id, count(*) as n", "source, id")
                .filter("n > 1")
                .limit(1)
                .fetchall()
            )
            if duplicate_ids:
                hint = "" if by_source else ' Give both files a "source" column if sources share ids.'
                raise InputError(f'{input_name}: the id "{duplicate_ids[0][0]}" is there more than once.{hint}')
        [
            (
                record_count,
                missing_count,
                correct_pair_count,
                predicted_pair_count,
                true_pair_count,
                bcubed_precision_sum,
                bcubed_recall_sum,
                entity_count,
                true_entity_count,
            )
        ] = connection.sql(_METRICS_SQL).fetchall()
    if record_count == missing_count:
        raise InputError(f"{truth_name}: none of its records is in {predicted_name}. Check the ids and sources.")
    precision, recall = (
        correct_pair_count / predicted_pair_count if predicted_pair_count else 1.0,
        correct_pair_count / true_pair_count if true_pair_count else 1.0,
    )
    return {
        "precision": round(precision, 4),
        "recall": round(recall, 4),
        "f1": _compute_f1(precision, recall),
        "bcubed_precision": round(bcubed_precision_sum / record_count, 4),
        "bcubed_recall": round(bcubed_recall_sum / record_count, 4),
        "bcubed_f1": _compute_f1(bcubed_precision_sum / record_count, bcubed_recall_sum / record_count),
        "records": record_count,
        "records_not_found": missing_count,
        "records_not_scored": len(predicted) - record_count + missing_count,
        "entities": round(entity_count),
        "true_entities": round(true_entity_count),
        "false_pairs": predicted_pair_count - correct_pair_count,
        "missed_pairs": true_pair_count - correct_pair_count,
    }


def _select_label_columns(table: pa.Table, input_name: str, by_source: bool) -> pa.Table:
    label_column = next((column_name for column_name in _LABEL_COLUMNS if column_name in table.column_names), None)
    if label_column is None or "id" not in table.column_names:
        actual_columns = ", ".join(table.column_names[:20]) or "no rows"
        raise InputError(
            f'{input_name} needs the columns "id" and "entity_id" (or "cluster"), but has {actual_columns}.'
        )
    source = table["source"].fill_null("") if by_source else pa.repeat("", len(table))
    columns = {"source": source, "id": table["id"], "label": table[label_column]}
    if any(pa.types.is_list(column.type) for column in columns.values()):
        raise InputError(f"{input_name}: each record must have one id and one entity, not a list.")
    return pa.table(columns)


def _compute_f1(precision: float, recall: float) -> float:
    return round(2 * precision * recall / (precision + recall), 4) if precision + recall else 0.0
