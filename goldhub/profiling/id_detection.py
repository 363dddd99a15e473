"""Detection of an input's id column, by its name or by its values."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from goldhub.io.row_batches import RowBatch, to_list_column
from goldhub.profiling.column_names import is_attribute_name, is_number_name, rank_id_column
from goldhub.profiling.column_types import compute_match_ratio, infer_value_type
from goldhub.profiling.record_ids import IdAssigner, IdScheme, find_column

_SAMPLE_SIZE = 300
_MIN_ROWS_FOR_PLAIN_NUMBERS = 10  # fewer are unique and sorted by chance
_ROW_COUNTER_PATTERN = r"[^\W\d_]*[-_]?\d{1,6}"
_KEY_PATTERN = r"(?i)[a-z\d][-_a-z\d]{0,39}(\.0)?"  # pandas writes integers with .0 if one is missing
_UUID_PATTERN = r"(?i)[\da-f]{8}(-?[\da-f]{4}){4}[\da-f]{8}"
_PADDED_OR_PREFIXED_PATTERN = r"0\d{3,}|[A-Za-z]{1,5}[-_]?\d{3,}"


def is_surrogate_key(name: str, column: pa.ChunkedArray) -> bool:
    """Return whether the id column `name` only numbers its source's records, and so is no evidence for a match."""
    values = _sample_texts(column)
    if rank_id_column(name) is not None or _is_row_counter(values):
        return True
    return not is_attribute_name(name) and _has_key_values(values)


def is_shared_key(name: str, sample: pa.Table, other_sample: pa.Table) -> bool:
    """Return whether both samples have the column `name`, and most rows with equal values in it share other values.

    A column that is named like an id, or that counts rows, is never shared: equal numbers would be a coincidence.
    """
    other_name = find_column(name, other_sample.column_names)
    if not other_name or rank_id_column(name) is not None or _is_row_counter(_sample_texts(sample[name])):
        return False
    rows, other_rows = _index_rows(sample, name), _index_rows(other_sample, other_name)
    shared_keys = rows.keys() & other_rows.keys()
    return 2 * sum(bool(rows[key] & other_rows[key]) for key in shared_keys) > len(shared_keys)


def _index_rows(sample: pa.Table, key_column: str) -> dict[str, set[str]]:
    """Return, by value of `key_column`, the row's other values that are not frequent in `sample`."""
    rows = {str(row.pop(key_column)): {str(value).casefold() for value in row.values()} for row in sample.to_pylist()}
    counts = Counter(value for values in rows.values() for value in values)
    return {key: {value for value in values if counts[value] <= 1 + len(rows) // 10} for key, values in rows.items()}


def _is_row_counter(values: list[str]) -> bool:
    return compute_match_ratio(_ROW_COUNTER_PATTERN, values) == 1


def _sample_texts(column: pa.ChunkedArray) -> list[str]:
    texts = to_list_column(column[:_SAMPLE_SIZE]).combine_chunks().flatten().drop_null().to_pylist()
    return [text.strip() for text in texts if text.strip()]


def _has_key_values(values: list[str]) -> bool:
    """Return whether `values` are single tokens with digits, and not dates, phone numbers or postcodes."""
    is_unformatted = all(map(str.isdigit, values))  # zero-padded numbers also match the pattern of phone numbers
    return (
        compute_match_ratio(_KEY_PATTERN, values) == 1
        and compute_match_ratio(r".*\d.*", values) > 0.9
        and (is_unformatted or infer_value_type(values) in ("text", "number"))
    )


def _is_id_candidate(name: str, column: pa.ChunkedArray, is_first_column: bool) -> bool:
    """Return whether a column that is not named like an id is one, provided that its values are unique."""
    if not (is_first_column or is_number_name(name)) or is_attribute_name(name):
        return False
    if not _has_key_values(values := _sample_texts(column)):
        return False
    if is_number_name(name) or compute_match_ratio(_UUID_PATTERN, values) == 1:
        return True
    has_fixed_width = len(set(map(len, values))) == 1
    if len(values) < _MIN_ROWS_FOR_PLAIN_NUMBERS:
        return has_fixed_width and compute_match_ratio(_PADDED_OR_PREFIXED_PATTERN, values) == 1
    return has_fixed_width or all((len(left), left) < (len(right), right) for left, right in pairwise(values))


class IdColumnDetector:
    """Tests each id-like column for uniqueness over all rows."""

    def __init__(self, requested_scheme: IdScheme) -> None:
        self._requested_scheme = requested_scheme
        self._candidates: dict[str, IdAssigner] | None = None
        self._rejection_reason = ""

    def add_batch(self, batch: RowBatch) -> None:
        names = batch.table.column_names
        if not names:
            return
        if self._candidates is None:
            self._candidates = {name: IdAssigner() for name in self._list_candidates(batch.table)}
        batch = replace(batch, failed=())
        source_column = find_column(self._requested_scheme.source_column or "", names)
        # a row with no source fails regardless of its id
        if source_column and batch.table[source_column].type == pa.string():
            batch = batch.filter_rows(
                pc.not_equal(pc.utf8_trim_whitespace(batch.table[source_column]), "").combine_chunks()
            )
        for name, id_assigner in list(self._candidates.items()):
            id_scheme = IdScheme("", source_column, name)
            # Test 100 rows first: they reject most columns without building an error for every row.
            trials = ((IdAssigner(), batch.take_first(100)), (id_assigner, batch))
            failures = (
                failure
                for trial_assigner, trial_batch in trials
                for failure in trial_assigner.assign_ids(trial_batch, id_scheme).rows.failed
            )
            if failure := (next(failures, None) if find_column(name, names) else f'some rows have no "{name}"'):
                self._rejection_reason = self._rejection_reason or f" ({failure})"
                del self._candidates[name]

    def _list_candidates(self, table: pa.Table) -> list[str]:
        """Return the columns that are named like an id, best first, then those whose values look like ids."""
        source_column = find_column(self._requested_scheme.source_column or "", table.column_names)
        ranks = {name: rank_id_column(name) for name in table.column_names if name != source_column}
        named_columns = [name for name, rank in ranks.items() if rank is not None]
        other_columns = [
            name
            for index, (name, rank) in enumerate(ranks.items())
            if rank is None and _is_id_candidate(name, table[name], is_first_column=index == 0)
        ]
        return [
            *sorted(named_columns, key=lambda name: ranks[name] or 0),
            *sorted(other_columns, key=lambda name: not is_number_name(name)),
        ]

    @property
    def best_column(self) -> str | None:
        return next(iter(self._candidates or ()), None)

    def describe_result(self, label: str) -> str:
        if self.best_column:
            return f'{label}: the id is "{self.best_column}". `id=` names another column.'
        reason = f"that is a unique id{self._rejection_reason}" if self._rejection_reason else "that looks like an id"
        return f"{label} has no column {reason}, so each row is named by its content. `id=` names a column."
