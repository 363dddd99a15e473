"""The sources that a model distinguishes, and those that contain no entity twice."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.interface import SOURCE_COLUMN
from goldhub.model.auto_settings import AutoSettings

_MAX_SOURCE_COUNT = 32


class RowSources(NamedTuple):
    model_index: IntArray  # [row]: the index in the model's source names, or their count for any other source
    code: IntArray  # [row]: equal for the rows of one source
    unique_code: IntArray  # [row]: `code` if the source contains no entity twice, else -1

    def is_allowed(self, pairs: IntArray) -> BoolArray:
        """Return False for the pairs within one unique source."""
        left, right = self.unique_code[pairs.T]
        return (left != right) | (left < 0)


def select_source_names(table: pa.Table) -> list[str]:
    """Return the largest sources of `table` in order of first occurrence, or none if it has only one."""
    if SOURCE_COLUMN not in table.column_names:
        return []
    counts = pc.value_counts(table[SOURCE_COLUMN].drop_null())
    largest = np.argsort(-counts.field("counts").to_numpy(), kind="stable")[:_MAX_SOURCE_COUNT]
    return counts.field("values").take(np.sort(largest)).to_pylist() if len(counts) > 1 else []


def encode_sources(table: pa.Table, source_names: list[str], settings: AutoSettings) -> RowSources:
    if SOURCE_COLUMN not in table.column_names or not len(table):
        return RowSources(np.full(len(table), len(source_names)), np.full(len(table), 0), np.full(len(table), -1))
    column = table[SOURCE_COLUMN].combine_chunks().dictionary_encode(null_encoding="encode")
    names, code = column.dictionary.to_pylist(), column.indices.to_numpy().astype(np.int64)
    indexes = np.array([source_names.index(name) if name in source_names else len(source_names) for name in names])
    is_unique = np.array([name is not None and settings.is_unique_source(name) for name in names])
    return RowSources(indexes[code], code, np.where(is_unique[code], code, -1))
