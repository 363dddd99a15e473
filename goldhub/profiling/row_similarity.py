"""Recognize two rows of a source without ids as versions of one record, by their equal and conflicting cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray
from goldhub.common.duckdb_engine import build_md5_sql, connect_duckdb
from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.profiling.column_names import infer_semantic_type

FREQUENCY_SAMPLE_SIZE = 20_000  # rows

_MAX_COLUMN_COUNT = 128  # further keys of JSON records share the last column
_MAX_BLOCK_SIZE = 8  # rows on one side that share a blocking key
_MAX_COLUMNS_FOR_TWO_CHANGES = 16  # the number of signatures is quadratic in the column count
_PAIR_BATCH_SIZE = 100_000
_SMOOTHING_ROW_COUNT = 20  # so that the values of a tiny source do not look common
# Semantic types that say who or what a row is, and those that the members of a household seldom share.
_NAMING_TYPES = {"given", "family", "name", "organization", "title", "birth date", "social security", "tax id"}
_INDIVIDUAL_TYPES = {"given", "name", "birth date", "email", "social security", "tax id", "barcode"}

# MD5, since signatures are stored and DuckDB's own hash may change between releases.
_CELLS_QUERY = f"""
select row_index, cell.key as name, {build_md5_sql("cell.key || chr(31) || cell.value")} as hash
from (select row_index, unnest(map_entries(try_cast(content::json as map(varchar, varchar)))) as cell from contents)
where cell.value <> ''
"""


@dataclass(frozen=True)
class HashedRows:
    """Rows as cell hashes, without the columns that hold a modification time."""

    columns: list[str]
    cells: Int64Array  # shape [row, column]; 0 for an empty cell

    @classmethod
    def from_json(cls, contents: pa.Array | pa.ChunkedArray) -> HashedRows:
        """Hash the top-level values of the JSON objects `contents`."""
        with connect_duckdb() as connection:
            connection.register("contents", pa.table({"row_index": np.arange(len(contents)), "content": contents}))
            table = connection.sql(_CELLS_QUERY).to_arrow_table()
        names = sorted(name for name in pc.unique(table["name"]).to_pylist() if infer_semantic_type(name) != "updated")
        table = table.append_column("column", pc.index_in(table["name"], pa.array(names, pa.string()))).drop_null()
        cells = np.zeros((len(contents), min(len(names), _MAX_COLUMN_COUNT)), np.int64)
        column_indices = table["column"].to_numpy().clip(max=_MAX_COLUMN_COUNT - 1)
        np.add.at(cells, (table["row_index"].to_numpy(), column_indices), table["hash"].to_numpy().view(np.int64))
        return cls(names[:_MAX_COLUMN_COUNT], cells)

    def get_type_mask(self, semantic_types: set[str]) -> BoolArray:
        return np.array([infer_semantic_type(name) in semantic_types for name in self.columns], bool)


@dataclass(frozen=True)
class CellFrequencies:
    """How often each cell value occurs in a sample of a source."""

    hashes: Int64Array
    counts: Int64Array
    sample_size: int
    source_size: int

    @classmethod
    def from_sample(cls, contents: pa.Array | pa.ChunkedArray, source_size: int) -> CellFrequencies:
        hashes, counts = np.unique(HashedRows.from_json(contents).cells, return_counts=True)
        return cls(hashes, counts, len(contents), source_size)

    def compute_idf(self, cells: Int64Array) -> NDArray[np.float64]:
        """Return the inverse document frequency of each of `cells` in bits, or 0 for an empty cell."""
        counts = np.append(self.counts, 1)[find_key_indices(cells.ravel(), self.hashes)].reshape(cells.shape)
        return np.where(cells == 0, 0, np.log2((self.sample_size + _SMOOTHING_ROW_COUNT) / counts))


def _is_same_record(
    rows: HashedRows, frequencies: CellFrequencies, cells: Int64Array, is_conflict: BoolArray, is_equal: BoolArray
) -> BoolArray:
    """Return, for each row of `cells`, whether a row that is equal and conflicts as the masks say is its successor."""
    idf, is_naming = frequencies.compute_idf(cells), rows.get_type_mask(_NAMING_TYPES)
    equal_bits, conflict_bits = (idf * is_equal).sum(axis=1), (idf * is_conflict).sum(axis=1)
    is_identified = equal_bits >= 1.5 * np.log2(frequencies.source_size + _SMOOTHING_ROW_COUNT)
    is_nearly_equal = equal_bits >= 3 * conflict_bits
    has_same_name = is_equal[:, is_naming].any(axis=1) & (equal_bits > conflict_bits)
    # Another name at one address is a relative, unless nothing else differs and an individual's value is equal.
    is_corrected_name = (is_conflict.sum(axis=1) == 1) & is_equal[:, rows.get_type_mask(_INDIVIDUAL_TYPES)].any(axis=1)
    return is_identified & np.where(
        is_conflict[:, is_naming].any(axis=1), is_nearly_equal & is_corrected_name, is_nearly_equal | has_same_name
    )


def pair_equal_values(left: Int64Array, right: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the indices that pair the n-th occurrence of each value in `left` with its n-th in `right`."""
    left_order, right_order = np.argsort(left, kind="stable"), np.argsort(right, kind="stable")
    sorted_left, sorted_right = left[left_order], right[right_order]
    positions = np.searchsorted(sorted_right, sorted_left) + np.arange(len(left))
    positions -= np.searchsorted(sorted_left, sorted_left)
    is_paired = positions < np.searchsorted(sorted_right, sorted_left, "right")
    return left_order[is_paired], right_order[positions[is_paired]]


def _find_candidate_pairs(cells: Int64Array, left_rows: Int64Array, right_rows: Int64Array) -> Int64Array:
    """Return the pairs of rows that share a rare cell or all cells but one, with shape [pair, 2]."""

    def build_blocks(rows: Int64Array) -> pa.Table:
        keys = np.hstack([cells[rows], cells[rows].sum(axis=1, keepdims=True) - cells[rows]])
        return pa.table({"row_index": np.repeat(rows, keys.shape[1]), "key": keys.ravel()})

    query = f"""
        with keyed as (select distinct 0 as side, * from left_blocks union all select distinct 1, * from right_blocks),
        rare as (select * from keyed where key <> 0 qualify count(*) over (partition by side, key) <= {_MAX_BLOCK_SIZE})
        select distinct l.row_index, r.row_index from rare l join rare r on l.key = r.key and l.side < r.side"""
    with connect_duckdb() as connection:
        connection.register("left_blocks", build_blocks(left_rows))
        connection.register("right_blocks", build_blocks(right_rows))
        return np.column_stack([column.to_numpy() for column in connection.sql(query).to_arrow_table().columns])


def pair_versions(
    retired: pa.ChunkedArray, added: pa.ChunkedArray, frequencies: CellFrequencies
) -> tuple[Int64Array, Int64Array]:
    """Return the indices of the `retired` and `added` JSON rows that are clearly one record, one to one.

    Among equally similar rows, earlier rows pair first.
    """
    rows = HashedRows.from_json(pa.chunked_array([*retired.chunks, *added.chunks], pa.string()))
    cells, row_sums = rows.cells, rows.cells.sum(axis=1)
    left_rows, right_rows = np.split(np.arange(len(cells)), [len(retired)])
    equal_left, equal_right = pair_equal_values(row_sums[left_rows], row_sums[right_rows])
    candidates = _find_candidate_pairs(cells, np.delete(left_rows, equal_left), np.delete(right_rows, equal_right))
    accepted = [np.empty((0, 3), np.int64)]  # the number of unequal cells, and the two rows
    for start in range(0, len(candidates), _PAIR_BATCH_SIZE):
        pairs = candidates[start : start + _PAIR_BATCH_SIZE]
        left, right = cells[pairs[:, 0]], cells[pairs[:, 1]]
        is_filled = (left != 0) & (right != 0)
        is_same = _is_same_record(rows, frequencies, left, is_filled & (left != right), is_filled & (left == right))
        accepted.append(np.column_stack([(left != right).sum(axis=1), pairs])[is_same])
    scored_pairs, similar_pairs = np.concatenate(accepted), []
    paired_rows: set[int] = set()
    for _, left_row, right_row in scored_pairs[np.lexsort(scored_pairs.T[::-1])].tolist():
        if left_row not in paired_rows and right_row not in paired_rows:
            paired_rows |= {left_row, right_row}
            similar_pairs.append((left_row, right_row - len(retired)))
    similar_left, similar_right = np.array(similar_pairs, np.int64).reshape(-1, 2).T
    return np.append(equal_left, similar_left), np.append(equal_right, similar_right)


def _list_omitted_columns(column_count: int) -> Sequence[tuple[int, ...]]:
    sizes = range(3 if column_count <= _MAX_COLUMNS_FOR_TWO_CHANGES else 2)
    return [columns for size in sizes for columns in combinations(range(column_count), size)]


def iter_probe_signatures(rows: HashedRows) -> Iterator[Int64Array]:
    """Yield arrays of one signature per row. A row shares one with `compute_stored_signatures` of its predecessor."""
    row_sums = rows.cells.sum(axis=1)
    yield ~row_sums
    for omitted_columns in _list_omitted_columns(len(rows.columns)):
        yield row_sums - rows.cells[:, list(omitted_columns)].sum(axis=1)


def compute_stored_signatures(rows: HashedRows, frequencies: CellFrequencies) -> Int64Array:
    """Return signatures that recognize `rows` after a change of up to two cells, where the other cells identify them.

    A signature is a sum of cell hashes. Differences of signatures reveal single cells, so store only hashes of them.
    """
    row_sums = rows.cells.sum(axis=1)
    signatures, is_filled = [~row_sums], rows.cells != 0  # the complement matches only a row with no other cell
    for omitted_columns in _list_omitted_columns(len(rows.columns)):
        is_omitted = np.isin(np.arange(len(rows.columns)), omitted_columns)
        is_same = _is_same_record(rows, frequencies, rows.cells, is_filled & is_omitted, is_filled & ~is_omitted)
        signatures.append((row_sums - rows.cells[:, is_omitted].sum(axis=1))[is_same])
    return np.unique(np.concatenate(signatures))
