"""The file format of labelled pairs, which is also that of the label queue."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.api.inputs import read_whole_table
from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import InputError
from goldhub.matching.labels.label_sets import SIDES, KeyedLabels
from goldhub.matching.labels.pool import encode_pairs
from goldhub.model.identifiers import build_record_uris, hash_uris

ID_COLUMNS = ("left_source", "left_id", "right_source", "right_id")
_VERDICT_COLUMN = "is_match"
_VERDICTS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)


@dataclass(frozen=True)
class LabelFile:
    """The rows of a label file that have a verdict."""

    name: str
    ids: pa.Table  # ID_COLUMNS
    is_match: BoolArray
    row_numbers: IntArray

    def to_keys(self, entity_type: str) -> KeyedLabels:
        """Return the labels for records of `entity_type`. Of several rows for one pair, the last counts."""
        uris = (build_record_uris(entity_type, self.ids[f"{side}_source"], self.ids[f"{side}_id"]) for side in SIDES)
        keys = np.stack([hash_uris(side_uris.to_pylist()) for side_uris in uris], axis=1)
        if len(self_pairs := np.flatnonzero(keys[:, 0] == keys[:, 1])):
            raise InputError(f"{self.name}, row {self.row_numbers[self_pairs[0]]}: both sides name the same record.")
        pair_codes = encode_pairs(np.unique(keys, return_inverse=True)[1].reshape(-1, 2))
        last = np.sort(len(keys) - 1 - np.unique(pair_codes[::-1], return_index=True)[1])
        return KeyedLabels(keys[last], self.is_match[last], self.row_numbers[last])


def read_label_file(file_or_frame: Any) -> LabelFile:
    table, name = read_whole_table(file_or_frame, "the labels")
    if missing := [column for column in (*ID_COLUMNS, _VERDICT_COLUMN) if column not in table.column_names]:
        expected = ",".join((*ID_COLUMNS, _VERDICT_COLUMN))
        raise InputError(f"{name} lacks the columns {', '.join(missing)}; expected the header {expected}.")
    verdicts = [("" if text is None else str(text)).strip().lower() for text in table[_VERDICT_COLUMN].to_pylist()]
    for row_number, verdict in enumerate(verdicts, 1):
        if verdict and verdict not in _VERDICTS:
            raise InputError(f"{name}, row {row_number}: is_match is {verdict!r}; expected true, false or nothing.")
    rows = np.flatnonzero([bool(verdict) for verdict in verdicts])
    ids = pa.table({column: table[column].take(rows).cast(pa.string()).fill_null("") for column in ID_COLUMNS})
    return LabelFile(name, ids, np.array([_VERDICTS[verdicts[row]] for row in rows], bool), rows + 1)


def build_queue_table(pairs: IntArray, sources: pa.ChunkedArray, ids: pa.ChunkedArray, values: pa.Table) -> pa.Table:
    """Return `pairs` of rows in the label format, with no verdict, and then each column's two values."""
    columns: dict[str, Any] = {}
    for side, rows in zip(SIDES, pairs.T, strict=True):
        columns |= {f"{side}_source": sources.take(rows), f"{side}_id": ids.take(rows)}
    columns[_VERDICT_COLUMN] = pa.nulls(len(pairs), pa.string())
    for name in values.column_names:
        for side, rows in zip(SIDES, pairs.T, strict=True):
            column_name = f"{side}_{name}"
            while column_name in columns:
                column_name += "_value"
            columns[column_name] = values[name].take(rows)
    return pa.table(columns)
