"""Warnings about a degenerate result, with its likely cause. They name columns and sources, never values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import IntArray
from goldhub.matching.auto.description import ColumnSummary

_MIN_LARGE_CLUSTER_SIZE, _LARGE_CLUSTER_SHARE = 30, 0.1
_DOMINANT_VALUE_SHARE = 0.5  # of the records of a large cluster
_MIN_EQUAL_PAIR_COUNT, _MIN_EQUAL_PAIR_SHARE = 10, 0.05  # the share of records in pairs with an equal rare value
_MAX_MERGED_SHARE = 0.1  # of those pairs
_MAX_RARE_FREQUENCY = 3


def diagnose_result(table: pa.Table, cluster: IntArray, columns: Sequence[ColumnSummary]) -> list[str]:
    """Return warnings about the `cluster` labels, which are row indexes into `table`."""
    columns = [column for column in columns if column.name in table.column_names]
    sizes = np.bincount(cluster, minlength=1)
    warnings = []
    if sizes.max() >= max(_MIN_LARGE_CLUSTER_SIZE, _LARGE_CLUSTER_SHARE * len(cluster)):
        warnings.append(_describe_large_cluster(table, np.flatnonzero(cluster == sizes.argmax()), columns))
    if len(cluster) > 1 and all(column.ignored_reason for column in columns):
        warnings.append("No column can identify an entity, so nothing is matched. Add a name or an identifier.")
    elif sizes[sizes > 1].sum() <= _MAX_MERGED_SHARE * len(cluster):
        warnings += _describe_unmatched_values(table, cluster, columns)
    return warnings


def encode_values(column: pa.ChunkedArray) -> IntArray:
    """Return a code for each distinct value, ignoring case and punctuation, and -1 for a missing one."""
    texts = pc.binary_join(column, " ") if pa.types.is_list(column.type) else column
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]", "")
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    return texts.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)


def _describe_large_cluster(table: pa.Table, rows: IntArray, columns: Sequence[ColumnSummary]) -> str:
    def has_dominant_value(name: str) -> bool:
        codes = encode_values(table[name].take(rows))
        return bool(np.bincount(codes[codes >= 0], minlength=1).max() >= _DOMINANT_VALUE_SHARE * len(rows))

    size = f"One entity has {len(rows):,} of the {len(table):,} records."
    if names := [column.name for column in columns if not column.ignored_reason and has_dominant_value(column.name)]:
        return (
            f"{size} Most of them share one value of {', '.join(names)}. If that is a default value or shared "
            'context, list the column under the auto setting "ignore".'
        )
    return f'{size} They share no value, so similar records form a chain. Raise "mergeThreshold", or label some pairs.'


def _find_equal_rare_pairs(column: pa.ChunkedArray) -> IntArray:
    """Return pairs of rows that share a rare value. Numbers and dates are left out, as they coincide by chance."""
    codes = encode_values(column)
    is_rare = np.bincount(codes + 1)[codes + 1] <= _MAX_RARE_FREQUENCY
    if not pa.types.is_list(column.type):
        is_rare &= pc.match_substring_regex(column, r"\pL\pL").fill_null(False).to_numpy()
    rows = np.flatnonzero(is_rare & (codes >= 0))
    if 2 * len(rows) < (codes >= 0).sum():  # a column of categories, such as given names, has some rare values too
        rows = rows[:0]
    rows = rows[np.argsort(codes[rows], kind="stable")]
    starts = np.flatnonzero(codes[rows[1:]] == codes[rows[:-1]])
    return np.stack([rows[starts], rows[starts + 1]], axis=1)


def _describe_unmatched_values(table: pa.Table, cluster: IntArray, columns: Sequence[ColumnSummary]) -> list[str]:
    if not columns:
        return []
    column, pairs = max(
        ((column, _find_equal_rare_pairs(table[column.name])) for column in columns), key=lambda item: len(item[1])
    )
    merged_count = int((cluster[pairs[:, 0]] == cluster[pairs[:, 1]]).sum())
    is_frequent = len(pairs) >= max(_MIN_EQUAL_PAIR_COUNT, _MIN_EQUAL_PAIR_SHARE * len(table) / 2)
    merge_count = int((cluster != np.arange(len(cluster))).sum())  # many others mean that the matcher works
    if not is_frequent or merge_count > _MAX_MERGED_SHARE * len(pairs):
        return []
    finding = f"{len(pairs):,} pairs of records share a rare value of {column.name}, but {merged_count:,} are merged."
    if column.ignored_reason:
        return [f"{finding} The column is ignored: {column.ignored_reason}."]

    def is_mostly_different(name: str) -> bool:
        left, right = encode_values(table[name].take(pairs.ravel())).reshape(-1, 2).T
        return bool(((left != right) & (left >= 0) & (right >= 0)).mean() > 0.5)

    if names := [other.name for other in columns if not other.ignored_reason and is_mostly_different(other.name)]:
        return [
            f"{finding} They differ in {', '.join(names)}. If they are the same entities, list those columns under "
            'the auto setting "ignore", or label some pairs.'
        ]
    return [f"{finding} Check `unique_source=` and the thresholds, or label some pairs."]
