"""The protocol-independent model of what a step reads, computes and writes. A plan contains no record values."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote
from uuid import UUID, uuid5

import orjson
from pydantic import TypeAdapter

from goldhub.common.urls import get_scheme, redact_url

SYSTEM_NAME = "Goldhub"
INGEST_OPERATION = "Ingest"  # the operation that loads from outside
ALL_COLUMNS = "*"  # in an edge: every column maps to the column of the same name
UNION_FUNCTION = "unionAll"  # the function that takes a column, unchanged, from each of several datasets
DIRECT_TRANSFORMATION_TYPES = ("IDENTITY", "TRANSFORMATION", "AGGREGATION")  # the other types affect rows, not values

_PLAN_ID_NAMESPACE = UUID("475196d0-16ca-4cba-aec7-c9f2ddd9326c")  # the namespace that Spline's agents use
_JDBC_TABLE_PATTERN = re.compile(r"jdbc:postgresql://(?:[^/@]*@)?([^/:]+)(?::(\d+))?/([^?:]+)(?:\?.*)?:([\w.]+)")


@dataclass(frozen=True)
class Dataset:
    """A dataset, named as in OpenLineage. One that is known only by a URI has an empty namespace."""

    namespace: str
    name: str

    @classmethod
    def from_file(cls, path: Path | str) -> Dataset:
        if scheme := get_scheme(path):  # a bucket is a namespace
            authority, _, key = redact_url(str(path)).partition("://")[2].partition("/")
            return cls(f"{'s3' if scheme == 's3a' else scheme}://{authority.rpartition('@')[2]}", key)
        return cls("file", os.fsencode(Path(path).resolve()).decode(errors="replace"))

    @property
    def uri(self) -> str:
        """The dataset's name in Spline."""
        if self.namespace == "file":
            return "file:///" + quote(self.name.lstrip("/"), safe="/*:")
        return f"{self.namespace.rstrip('/')}/{self.name.lstrip('/')}" if self.namespace else self.name

    @property
    def key(self) -> str:
        """The graph's join key: a canonical form of the different URIs that agents use for a file or table."""
        if jdbc_match := _JDBC_TABLE_PATTERN.fullmatch(uri := self.uri):
            host, port, database, name = jdbc_match.groups()
            return f"postgres://{host}:{port or 5432}/{database}.{name if '.' in name else 'public.' + name}"
        local_path_match = re.fullmatch(r"(?:file:(?://)?)?(/(?!/).*)", uri)
        return "file://" + unquote(local_path_match[1]).replace("\0", "%00") if local_path_match else uri


@dataclass(frozen=True)
class ColumnReference:
    """A column of an input dataset. A nested column has a dotted path."""

    dataset: Dataset
    column: str


@dataclass(frozen=True)
class Constant:
    value: str | int | float | bool | None


@dataclass(frozen=True)
class FunctionCall:
    name: str
    arguments: tuple[Expression, ...]
    aggregates: bool = False


Expression = ColumnReference | Constant | FunctionCall


@dataclass(frozen=True)
class Column:
    name: str
    type: str | None = None
    expression: Expression | None = None
    text: str | None = None  # the expression as its author wrote it

    @property
    def transformation_type(self) -> str:
        if isinstance(self.expression, FunctionCall) and self.expression.name != UNION_FUNCTION:
            return "AGGREGATION" if self.expression.aggregates else "TRANSFORMATION"
        return "IDENTITY"


@dataclass(frozen=True)
class IndirectDependency:
    """An input column that determines which rows are written, such as a match key."""

    field: ColumnReference
    kind: str  # JOIN, FILTER, GROUP_BY, SORT, WINDOW or CONDITIONAL
    column: str | None = None  # the one output column that it affects


@dataclass(frozen=True)
class PlanInput:
    dataset: Dataset
    columns: tuple[Column, ...] = ()


class ColumnEdge(NamedTuple):
    source: str  # a dataset's key
    source_column: str
    column: str | None  # None for whole rows
    kind: str
    text: str | None


@dataclass(frozen=True)
class LineagePlan:
    """The lineage of one write. A step with two targets has two plans."""

    name: str
    operation: str
    reads: tuple[PlanInput, ...]
    target: Dataset
    columns: tuple[Column, ...] = ()
    influences: tuple[IndirectDependency, ...] = ()
    append: bool = True
    copies: bool = False  # all input columns pass through unchanged
    params: dict[str, Any] = field(default_factory=dict, hash=False)
    system: str = SYSTEM_NAME

    @classmethod
    def from_json(cls, text: str) -> LineagePlan:
        return _get_plan_adapter().validate_json(text)

    def to_json(self) -> str:
        return orjson.dumps(self).decode()

    @property
    def id(self) -> UUID:
        return uuid5(_PLAN_ID_NAMESPACE, self.to_json())

    def get_input_columns(self) -> dict[Dataset, dict[str, str | None]]:
        """Return the type of each input column, by dataset, including columns that only expressions reference."""
        columns_by_dataset: dict[Dataset, dict[str, str | None]] = {}
        for plan_input in self.reads:
            columns_by_dataset.setdefault(plan_input.dataset, {}).update(
                {column.name: column.type for column in plan_input.columns}
            )
        references = [reference for column in self.columns for reference in iter_column_references(column.expression)]
        for reference in (*references, *(dependency.field for dependency in self.influences)):
            columns_by_dataset.setdefault(reference.dataset, {}).setdefault(reference.column, None)
        return columns_by_dataset

    def build_outline(self) -> dict[str, Any]:
        """Return the column data that graph queries need. An opaque plan declares no source for any column."""
        edges = self.get_edges()
        return {
            "reads": {dataset.key: list(names) for dataset, names in self.get_input_columns().items()},
            "writes": [column.name for column in self.columns],
            "edges": edges,
            "opaque": not (edges or any(column.expression for column in self.columns)),
        }

    def get_edges(self) -> list[ColumnEdge]:
        if self.copies and not self.columns:
            edges = [
                ColumnEdge(plan_input.dataset.key, ALL_COLUMNS, ALL_COLUMNS, "IDENTITY", None)
                for plan_input in self.reads
            ]
        else:
            edges = [
                ColumnEdge(
                    reference.dataset.key, reference.column, column.name, column.transformation_type, column.text
                )
                for column in self.columns
                for reference in iter_column_references(column.expression)
            ]
        edges += [
            ColumnEdge(dependency.field.dataset.key, dependency.field.column, dependency.column, dependency.kind, None)
            for dependency in self.influences
        ]
        return list(dict.fromkeys(edges))


def build_union(references: Sequence[ColumnReference]) -> Expression:
    return references[0] if len(references) == 1 else FunctionCall(UNION_FUNCTION, tuple(references))


def iter_column_references(expression: Expression | None) -> Iterator[ColumnReference]:
    if isinstance(expression, ColumnReference):
        yield expression
    elif isinstance(expression, FunctionCall):
        for argument in expression.arguments:
            yield from iter_column_references(argument)


@cache
def _get_plan_adapter() -> TypeAdapter[LineagePlan]:
    return TypeAdapter(LineagePlan)
