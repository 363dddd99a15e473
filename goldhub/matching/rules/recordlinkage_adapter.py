"""Adapters for recordlinkage's compare features and indexers, and their subclasses.

Imported only if a step uses one.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from recordlinkage import base, compare, index

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.common.timestamps import ZONED_DATE_PATTERN
from goldhub.matching.rules.conditions import Condition, ConditionEvaluator, RuleField
from goldhub.matching.rules.tokens import Tokens
from goldhub.model.match_settings import CodeReference
from goldhub.model.module_loader import describe_user_error
from goldhub.model.project import Project
from goldhub.model.xsd import INTEGER_RANGES, NUMBER_TYPES


@dataclass(frozen=True, eq=False)
class FeatureCondition(Condition):
    """Satisfied when both records have all fields and the feature returns at least `min_score`."""

    extra_fields: tuple[RuleField, ...]
    feature: Any
    min_score: float

    is_selective = False

    @classmethod
    def from_code(
        cls,
        code: CodeReference,
        fields: tuple[RuleField, ...],
        options: dict[str, Any],
        min_score: float,
        project: Project,
    ) -> FeatureCondition:
        feature_class = _find_class(code, compare, base.BaseCompareFeature, project)
        labels = [field.columns[0] for field in fields]
        first_parameter = next(iter(inspect.signature(feature_class).parameters), "")
        label_arguments: list[Any] = (
            [labels] * 2 if first_parameter == "labels_left" else labels if first_parameter == "on" else labels * 2
        )
        with _translate_errors(code.name):
            return cls(fields[0], fields[1:], feature_class(*label_arguments, **options), min_score)

    @property
    def fields(self) -> tuple[RuleField, ...]:
        return self.field, *self.extra_fields

    @property
    def is_pairwise(self) -> bool:
        """Whether the feature's result depends only on the two records."""
        return not isinstance(self.feature, compare.Frequency)

    def build_evaluator(self, table: pa.Table) -> ConditionEvaluator:
        frame = _build_frame(table, self.fields, self.feature)
        rows = np.flatnonzero(frame.notna().all(axis=1))
        tokens = Tokens.from_rows(rows, np.ones(len(rows), np.uint64), len(table))

        def evaluate_feature(left: IntArray, right: IntArray) -> BoolArray:
            with _translate_errors(type(self.feature).__name__):
                result = self.feature.compute(pd.MultiIndex.from_arrays([left, right]), frame, frame)
                columns = result if isinstance(result, tuple) else (result,)
                return np.column_stack(columns).astype(float).min(axis=1) >= self.min_score

        return ConditionEvaluator(tokens, tokens, evaluate_feature)


@dataclass(frozen=True)
class RecordlinkageIndexer:
    fields: tuple[RuleField, ...]
    indexer: Any

    @classmethod
    def from_code(
        cls, code: CodeReference, fields: tuple[RuleField, ...], options: dict[str, Any], project: Project
    ) -> RecordlinkageIndexer:
        indexer_class = _find_class(code, index, base.BaseIndexAlgorithm, project)
        labels = [field.columns[0] for field in fields]
        parameters = inspect.signature(indexer_class).parameters
        default_options: dict[str, Any] = {"random_state": 0} if "random_state" in parameters else {}
        if "left_on" in parameters and labels:
            # A sorted neighbourhood sorts by one property, and blocks on any others.
            supports_blocking = "block_on" in parameters
            default_options |= (
                {"left_on": labels[0], "block_on": labels[1:]} if supports_blocking else {"left_on": labels}
            )
        with _translate_errors(code.name):
            return cls(fields, indexer_class(**default_options | options))

    def find_candidate_pairs(self, table: pa.Table, ids: IntArray) -> tuple[IntArray, IntArray]:
        order = np.argsort(ids)  # so that the order of the rows cannot change the pairs
        frame = _build_frame(table, self.fields).iloc[order].reset_index(drop=True)
        indexer = copy(self.indexer)  # a SortedNeighbourhood keeps the sorting keys of its first frame
        with _translate_errors(type(indexer).__name__):
            pair_index = indexer.index(frame) if len(table) > 1 else pd.MultiIndex.from_arrays([[], []])
        left, right = (order[pair_index.get_level_values(level).to_numpy(np.int64)] for level in (0, 1))
        return left, right


def _find_class(code: CodeReference, library: ModuleType, base_class: type, project: Project) -> type:
    module = project.load_module(code.module) if code.module else library
    classes_by_name = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base_class) and value is not base_class
    }
    if code.name not in classes_by_name:
        hint = (
            format_suggestion(code.name, classes_by_name) or f" It has: {', '.join(sorted(classes_by_name)) or 'none'}."
        )
        raise ProjectError(f'{code.module or library.__name__} has no {base_class.__name__} "{code.name}".{hint}')
    return classes_by_name[code.name]


def _build_frame(table: pa.Table, fields: tuple[RuleField, ...], feature: Any = None) -> pd.DataFrame:
    """Return `fields` as a DataFrame, typed as `feature` requires or else by their datatypes.

    Unconvertible values become missing.
    """
    frame = pd.DataFrame(index=pd.RangeIndex(len(table)))
    for field in fields:
        values = field.read_values(table)
        texts = np.full(len(table), None, object)
        texts[values.rows[::-1]] = values.distinct_values.to_numpy(zero_copy_only=False)[values.codes[::-1]]
        column, use_datatype = pd.Series(texts), not isinstance(feature, compare.String)
        if isinstance(feature, compare.Date) or (use_datatype and field.datatype in ("date", "dateTime")):
            column = column.str.replace(ZONED_DATE_PATTERN, r"\1", regex=True)
            column = pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True).dt.tz_localize(None)
        elif isinstance(feature, compare.Exact) and field.datatype in INTEGER_RANGES:
            # With a missing value, plain integers would become floats, and distinct long ids would compare equal.
            column = pd.to_numeric(column, errors="coerce", dtype_backend="numpy_nullable")
        elif isinstance(feature, compare.Numeric | compare.Geographic) or (
            use_datatype and field.datatype in NUMBER_TYPES
        ):
            column = pd.to_numeric(column, errors="coerce")
        frame[field.columns[0]] = column
    return frame


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ProjectError(f"recordlinkage's {name} failed: {describe_user_error(error)}") from None
