"""The sample of records that a model is trained on, with the type and role of each selected column."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import IntArray
from goldhub.matching.auto import sampling
from goldhub.matching.auto.blocking import get_first_value_hashes
from goldhub.matching.auto.column_roles import ColumnProfile, infer_roles
from goldhub.matching.auto.column_selection import select_columns
from goldhub.matching.auto.column_types import (
    get_nickname_aliases,
    get_placeholder_keys,
    infer_column_type,
    sample_values,
)
from goldhub.matching.auto.encoded_records import EncodedRecords, encode_records
from goldhub.matching.auto.merge_rules import MergeRules, build_merge_rules
from goldhub.matching.auto.priors import Role
from goldhub.matching.auto.record_comparison import ComparisonConfig
from goldhub.matching.auto.row_hashes import hash_table_rows
from goldhub.matching.auto.sources import RowSources, encode_sources, select_source_names
from goldhub.matching.auto.term_frequencies import TermCounter, TermFrequencies, build_hash_table, write_idf
from goldhub.matching.auto.value_encoding import COORDINATE, NAME
from goldhub.matching.interface import SOURCE_COLUMN
from goldhub.model.auto_settings import AUTO_COLUMN_TYPES, AutoSettings

_PROFILED_ROW_COUNT = 20_000
_IGNORED_BY_SETTINGS = 'it is listed in "ignore"'


@dataclass
class TrainingSample:
    table: pa.Table
    total_row_count: int
    settings: AutoSettings
    names: list[str]
    roles: IntArray
    config: ComparisonConfig
    ignored_reasons: dict[str, str]  # by column; such a column is in `names` only if a merge rule reads it
    encoded: EncodedRecords = field(init=False)
    placeholders: IntArray = field(init=False)  # term keys
    frequencies: TermFrequencies = field(init=False)

    def __post_init__(self) -> None:
        self.placeholders = get_placeholder_keys(self.config.column_types)
        self.encoded = encode_records(self.table, self.names, self.config.column_types)
        if self.names and len(self.table):
            self.count_terms(self.encoded.rows)
        else:
            table, vocabulary_count = build_hash_table(np.empty(0, np.int64)), 2 * len(self.names)
            self.frequencies = TermFrequencies(table, np.zeros(vocabulary_count), np.ones(vocabulary_count))

    @classmethod
    def from_table(cls, table: pa.Table, settings: AutoSettings) -> Self:
        """Sample `table` and select its columns. The result does not depend on row order, ids or source names."""
        total_row_count, table = len(table), _take_rows(table, sampling.sample_rows(hash_table_rows(table)))
        reasons = dict.fromkeys(settings.ignore, _IGNORED_BY_SETTINGS)
        names = sorted({*table.column_names, *settings.constraint_columns} - {SOURCE_COLUMN})
        names = [name for name in names if name not in reasons or name in settings.constraint_columns]
        values = [sample_values(table[name]) if name in table.column_names else [] for name in names]
        column_types = np.array(
            [
                AUTO_COLUMN_TYPES.index(settings.kinds[name]) if name in settings.kinds else infer_column_type(name, v)
                for name, v in zip(names, values, strict=True)
            ],
            np.int64,
        )
        roles = np.zeros(len(names), np.int64)
        if names and total_row_count:
            head = table.slice(0, _PROFILED_ROW_COUNT).drop_columns(sorted({*reasons} & {*table.column_names}))
            profiled = cls(head, total_row_count, settings, names, roles, _create_config(column_types), {})
            hashes = get_first_value_hashes(profiled.encoded)
            columns = list(map(ColumnProfile, names, column_types.tolist(), values, hashes, strict=True))
            roles, inferred_reasons = select_columns(columns, infer_roles(columns), profiled.encoded, profiled.config)
            reasons = inferred_reasons | reasons
        kept = [index for index, name in enumerate(names) if name not in reasons or name in settings.constraint_columns]
        table = table.drop_columns(sorted({*reasons} & {*table.column_names}))
        names, config = [names[index] for index in kept], _create_config(column_types[kept])
        return cls(table, total_row_count, settings, names, roles[kept], config, reasons)

    @property
    def needs_text_model(self) -> bool:
        """Whether the entities are known by a name, and are neither people nor points on a map."""
        is_point = COORDINATE in self.config.column_types and Role.ADDRESS not in self.roles
        return Role.NAME in self.roles and not is_point

    @cached_property
    def source_names(self) -> list[str]:
        return select_source_names(self.table)

    @cached_property
    def sources(self) -> RowSources:
        return encode_sources(self.table, self.source_names, self.settings)

    @cached_property
    def merge_rules(self) -> MergeRules:
        return build_merge_rules(self.names, self.config.column_types, self.settings)

    @cached_property
    def _term_counter(self) -> TermCounter:
        return TermCounter(self.encoded)

    def count_terms(self, cluster: IntArray) -> None:
        """Count each term once per entity of `cluster`, and write the IDF into `encoded`."""
        self.frequencies = self._term_counter.count_terms(cluster, self.placeholders)
        write_idf(self.encoded, self.frequencies)


def _take_rows(table: pa.Table, rows: IntArray) -> pa.Table:
    """Like `table.take(rows)` for distinct rows, without first concatenating each column's chunks."""
    is_selected = np.zeros(len(table), bool)
    is_selected[rows] = True
    return table.filter(pa.array(is_selected)).take(np.cumsum(is_selected)[rows] - 1)


def _create_config(column_types: IntArray) -> ComparisonConfig:
    aliases = get_nickname_aliases() if NAME in column_types else np.empty(0, np.int64)
    return ComparisonConfig(column_types, np.full(len(column_types), -1), build_hash_table(aliases))
