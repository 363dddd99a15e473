"""Assignment of a source and an id to each row."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.duckdb_engine import build_md5_sql
from goldhub.common.errors import InputError, format_suggestion
from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.io import limits
from goldhub.io.row_batches import FailedRow, RowBatch, evaluate_sql, make_constant_array, quote_literal
from goldhub.model.identifiers import Int64Array

_LINE_BITS = 40  # a location packs the line number into these low bits and the file number above them


@dataclass(frozen=True)
class IdScheme:
    source: str  # the source of every row, unless `source_column` is set
    source_column: str | None = None
    id_column: str | None = None  # if None, the id is a hash of the row plus its occurrence number


@dataclass(frozen=True)
class IdentifiedBatch:
    rows: RowBatch  # the rows that received an id; the others are in `rows.failed`
    sources: pa.Array
    ids: pa.Array


def get_content_id_mask(ids: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return which of `ids` were derived from a row's content, because its source has no id column."""
    return pc.match_substring_regex(ids, r"^h[0-9a-f]{16}(-r?\d+)*$").fill_null(False).to_numpy()


def list_possible_ids(text: str) -> list[str]:
    """Return the cells of a row that failed to parse, delimited or JSON. Its id is one of them."""
    cells = [*re.split(r"[,;|\t~]", text), *re.split(r"[,:{}]", text)]
    return sorted(
        {cell.strip(' "\r\n') for cell in cells if len(cell) <= limits.MAX_ID_BYTES and "\0" not in cell} - {""}
    )


def find_column(name: str, columns: Iterable[str]) -> str | None:
    matches = [column for column in columns if fold_to_alphanumeric(column) == fold_to_alphanumeric(name)]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def format_missing_column(file: str, name: str, columns: list[str]) -> str:
    hint = format_suggestion(name, columns) or f" It has: {', '.join(columns[:40])}."
    return f'{file} has no column "{name}".{hint}'


class IdAssigner:
    """Assigns ids to the rows of one load. The first row with an id keeps it, and duplicates fail.

    With `supersede`, a duplicate in another file is only counted: the caller reads the newest file first.
    """

    def __init__(self, supersede: bool = False) -> None:
        self._supersede = supersede
        self.superseded_count = 0
        self._file_numbers: dict[str, int] = {}
        self._id_index, self._content_index = _HashIndex(), _HashIndex()

    def assign_ids(self, batch: RowBatch, id_scheme: IdScheme) -> IdentifiedBatch:
        row_count = len(batch.lines)
        if not row_count:
            return IdentifiedBatch(batch, pa.array([], pa.string()), pa.array([], pa.string()))
        errors: dict[int, str] = {}
        if id_scheme.source_column:
            sources = _extract_key_column(batch, id_scheme.source_column, "source", errors)
        else:
            sources = make_constant_array(id_scheme.source, row_count).dictionary_decode()
        keep_mask = np.ones(row_count, bool)
        duplicate_rows: set[int] = set()
        if id_scheme.id_column:
            ids = _extract_key_column(batch, id_scheme.id_column, "id", errors)
            keep_mask[list(errors)] = False
            unidentified_rows = set(errors)
            self._reject_duplicate_ids(batch, sources, ids, keep_mask, errors)
            duplicate_rows = errors.keys() - unidentified_rows
        else:
            ids = self._compute_content_ids(batch)
            keep_mask[list(errors)] = False
        if keep_mask.all():
            return IdentifiedBatch(batch, sources, ids)
        records = {row: (sources[row].as_py(), ids[row].as_py()) for row in duplicate_rows}
        failed_rows = sorted(
            [*batch.failed, *_build_failed_rows(batch, errors, records)], key=lambda row: (row.file, row.line)
        )
        mask = pa.array(keep_mask)
        return IdentifiedBatch(
            replace(batch.filter_rows(mask), failed=failed_rows), sources.filter(mask), ids.filter(mask)
        )

    def _reject_duplicate_ids(
        self, batch: RowBatch, sources: pa.Array, ids: pa.Array, keep_mask: NDArray[np.bool_], errors: dict[int, str]
    ) -> None:
        row_indexes = np.flatnonzero(keep_mask)
        key_table = pa.table([sources, ids], ["source", "id"])
        hashes = evaluate_sql(key_table, "hash(concat(c0, chr(31), c1))").column(0).to_numpy().view(np.int64)
        file_numbers = [
            self._file_numbers.setdefault(file, len(self._file_numbers)) for file in batch.files.dictionary.to_pylist()
        ]
        files = np.array(file_numbers, np.int64)[batch.files.indices.to_numpy()]
        prior_counts, first_locations = self._id_index.add_hashes(
            hashes[row_indexes], (files << _LINE_BITS | batch.lines.to_numpy())[row_indexes]
        )
        keep_mask[row_indexes[prior_counts > 0]] = False
        file_names = list(self._file_numbers)
        for row, location in zip(
            row_indexes[prior_counts > 0].tolist(), first_locations[prior_counts > 0].tolist(), strict=True
        ):
            file, line = divmod(location, 1 << _LINE_BITS)
            if file != files[row] and self._supersede:
                self.superseded_count += 1
            else:
                file_suffix = "" if file == files[row] else f" of {file_names[file]}"
                errors[row] = f'the id "{ids[row]}" is repeated: line {line}{file_suffix} has it already'

    def _compute_content_ids(self, batch: RowBatch) -> pa.Array:
        if batch.nested is not None:
            table, content_sql = pa.table([batch.nested], ["record"]), "c0::varchar"
        else:  # ids do not depend on column order or on empty columns
            table = batch.table.select(sorted(batch.table.column_names))
            cells = (
                f"{quote_literal(name)} || '=' || nullif(c{i}::varchar, '')"
                for i, name in enumerate(table.column_names)
            )
            content_sql = f"concat_ws(chr(31), {', '.join(cells)})"
        hashes = evaluate_sql(table, build_md5_sql(content_sql)).column(0).to_numpy()
        prior_counts, _ = self._content_index.add_hashes(hashes.view(np.int64), np.zeros(len(hashes), np.int64))
        id_sql = "printf('h%016x', c0) || if(c1 = 0, '', '-' || (c1 + 1))"
        return evaluate_sql(pa.table([hashes, prior_counts], ["hash", "before"]), id_sql).column(0).combine_chunks()


def _extract_key_column(batch: RowBatch, column_name: str, role: str, errors: dict[int, str]) -> pa.Array:
    """Return the values of `column_name`, adding to `errors` each row whose value is empty, multivalued or too long."""
    name = find_column(column_name, batch.table.column_names)
    if name is None and batch.nested is None:
        raise InputError(format_missing_column(batch.files[0].as_py(), column_name, batch.table.column_names))
    values = batch.table[name].combine_chunks() if name else pa.nulls(len(batch.lines), pa.string())
    error_masks = {}
    if pa.types.is_list(values.type):
        error_masks["has several values"] = pc.greater(pc.list_value_length(values), 1)
        values = evaluate_sql(pa.table([values], ["c"]), "c0[1]").column(0).combine_chunks()
    error_masks["is empty"] = pc.or_(pc.equal(values, ""), pc.utf8_is_space(values)).fill_null(True)
    error_masks[f"is longer than {limits.MAX_ID_BYTES} bytes"] = pc.greater(
        pc.binary_length(values), limits.MAX_ID_BYTES
    )
    for message, error_mask in error_masks.items():
        errors.update(
            dict.fromkeys(pc.indices_nonzero(error_mask).to_pylist(), f'the {role} ("{column_name}") {message}')
        )
    return values


def _build_failed_rows(batch: RowBatch, errors: dict[int, str], records: dict[int, tuple[str, str]]) -> list[FailedRow]:
    if not errors:
        return []
    mask = np.zeros(len(batch.lines), bool)
    mask[list(errors)] = True
    failed_batch = batch.filter_rows(pa.array(mask))
    row_details = zip(
        sorted(errors),
        failed_batch.files.to_pylist(),
        failed_batch.lines.to_pylist(),
        failed_batch.to_json().to_pylist(),
        strict=True,
    )
    return [FailedRow(file, line, errors[row], text, records.get(row)) for row, file, line, text in row_details]


class _HashIndex:
    """Hashes and their locations, in sorted runs that are merged as they grow. Uses 16 bytes per row."""

    def __init__(self) -> None:
        self._runs: list[tuple[Int64Array, Int64Array]] = []

    def add_hashes(self, hashes: Int64Array, locations: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Insert `hashes`. Return the number of prior occurrences and the first location of each."""
        order, group_starts = np.argsort(hashes), np.arange(len(hashes))
        if not np.diff(hashes[order]).all():  # only duplicates need the slower stable sort
            order = np.argsort(hashes, kind="stable")
            group_starts = np.searchsorted(hashes[order], hashes[order])
        hashes, locations = hashes[order], locations[order]
        prior_counts, first_locations = np.arange(len(hashes)) - group_starts, locations[group_starts]
        for run_hashes, run_locations in reversed(self._runs):
            lower_bounds = np.searchsorted(run_hashes, hashes)
            hit_indexes = np.flatnonzero(run_hashes[np.minimum(lower_bounds, len(run_hashes) - 1)] == hashes)
            prior_counts[hit_indexes] += (
                np.searchsorted(run_hashes, hashes[hit_indexes], "right") - lower_bounds[hit_indexes]
            )
            first_locations[hit_indexes] = run_locations[lower_bounds[hit_indexes]]
        while self._runs and len(self._runs[-1][0]) <= 2 * len(hashes):
            run_hashes, run_locations = self._runs.pop()
            combined_hashes = np.concatenate([run_hashes, hashes])
            merge_order = np.argsort(combined_hashes, kind="stable")
            hashes, locations = combined_hashes[merge_order], np.concatenate([run_locations, locations])[merge_order]
        if len(hashes):
            self._runs.append((hashes, locations))
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
        return prior_counts[inverse_order], first_locations[inverse_order]
