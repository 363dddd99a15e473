"""The export engine, which produces tables from a request and one database snapshot."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import Forbidden, UsageError, format_suggestion
from goldhub.common.timestamps import format_timestamp
from goldhub.io.output_types import annotate_datatypes
from goldhub.io.row_batches import STRING_LIST
from goldhub.jobs.step_report import LineageFacts
from goldhub.mastering.link_properties import LinkProperties, LinkValues
from goldhub.model.entity import LeafProperty
from goldhub.model.export_request import TIME_RESOLUTION, ExportRequest, Expression, normalize_type_name
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, format_public_ids
from goldhub.store import export_scans
from goldhub.store.database import Transaction
from goldhub.store.export_scans import LINK_EXPRESSIONS, ExportScan
from goldhub.tasks.export import attribute_selection
from goldhub.tasks.export.row_filter import RowFilter
from goldhub.tasks.export.type_casting import UNTYPED_COLUMN, cast_columns

ID_COLUMNS = ("recordSource", "recordSourceId")  # user-supplied record identifiers, which are never altered

_TIMESTAMP_TYPE = pa.timestamp("us", "UTC")


class TableExport:
    """The rows of one export. The constructor validates `request`, and `file_format` determines the column types.

    The first export of a series (`is_initial`) has the same columns as later ones but no deletions, because its
    consumer has no rows yet.
    """

    def __init__(self, tx: Transaction, request: ExportRequest, file_format: str, *, is_initial: bool = False) -> None:
        self.tx, self.request = tx, request
        self._include_deleted = request.includes_deleted_rows and not is_initial
        self._models = {model.title: model for model in attribute_selection.load_entity_models(tx.store)}
        self.row_count = self.deleted_count = 0
        self.is_truncated = False
        self._snapshot_time = tx.get_latest_revision_time()
        if request.since:
            export_scans.check_not_discarded(tx, request.since)
        if request.since and request.includes_deleted_rows:
            export_scans.check_history_available(tx, request.since)
        self.entity_types = self._select_entity_types()
        self._leaves = {entity_type: self._list_leaves(entity_type) for entity_type in self.entity_types}
        self._links = {
            entity_type: LinkProperties.for_type(tx, entity_type)
            for entity_type in (self.entity_types if request.type == "entity" else ())
        }
        visible_leaves = {
            entity_type: [leaf for leaf in type_leaves if not tx.access.pii.is_property_hidden(entity_type, leaf.path)]
            for entity_type, type_leaves in self._leaves.items()
        }
        for entity_type, link_properties in self._links.items():
            for leaves in (self._leaves, visible_leaves):
                leaves[entity_type] = [*leaves[entity_type], *link_properties.leaves]
        self._ids, where = self._search_counterpart_ids() if request.search_type else (request.ids, request.where)
        self._check_properties(where, visible_leaves)
        where = [*where, *map(_build_source_filter, request.sources)]
        self.filters = {
            entity_type: RowFilter(request.type, entity_type, visible_leaves[entity_type], where)
            for entity_type in self.entity_types
        }
        include, exclude = (
            attribute_selection.select_leaves(selection, self._leaves)
            for selection in (request.include, request.exclude)
        )
        self.exported_leaves = {
            entity_type: [
                leaf
                for leaf in include.get(entity_type, type_leaves)
                if leaf in type_leaves and leaf not in exclude.get(entity_type, ())
            ]
            for entity_type, type_leaves in visible_leaves.items()
        }
        self.schema = self._build_schema(file_format)  # must precede `_apply_datatypes`
        apply_datatypes = cast_columns if file_format == "parquet" else annotate_datatypes
        self._apply_datatypes = partial(apply_datatypes, datatypes=self._resolve_datatypes())

    @property
    def lineage_facts(self) -> LineageFacts:
        """The exported leaves and column names, for lineage."""
        return LineageFacts(exported_leaves=self.exported_leaves, exported_column_names=self.column_names)

    @property
    def next_since(self) -> datetime | None:
        """The `since` value for the next export, or None if this export omits changes before its snapshot."""
        request = self.request
        if self.is_truncated or any(
            condition.property.lower() == request.time_property and not condition.condition.startswith("greater")
            for condition in request.predicates
        ):
            return None
        return self._snapshot_time + request.inclusive * TIME_RESOLUTION

    def _select_entity_types(self) -> list[str]:
        request, stored_types = self.request, export_scans.list_entity_types(self.tx, self.request.type)
        known_types = sorted({*stored_types, *self._models})
        keys = set(map(normalize_type_name, known_types))
        condition_types = [
            name for condition in request.predicates for name in (condition.record_type, condition.entity_type)
        ]
        for name in (
            *(name for names in request.types for name in names),
            *condition_types,
            *request.include,
            *request.exclude,
        ):
            if name and normalize_type_name(name) not in keys:
                hint = format_suggestion(name, known_types) or f" There are: {', '.join(known_types) or 'none'}."
                raise UsageError(f'There is no entity type "{name}".{hint}')
        if not request.types:
            return stored_types or known_types
        return [
            entity_type
            for entity_type in known_types
            if all(normalize_type_name(entity_type) in map(normalize_type_name, names) for names in request.types)
        ]

    def _list_leaves(self, entity_type: str) -> list[LeafProperty]:
        if leaves := entity_type in self._models and self._models[entity_type].get_leaves():
            return leaves
        return attribute_selection.infer_leaves(ExportScan(self.request.type, entity_type).iter_live_rows(self.tx))

    def _search_counterpart_ids(self) -> tuple[Int64Array, Sequence[Expression]]:
        request = self.request
        search = ExportRequest(request.search_type or "", where=request.where, types=request.types)
        search_export = TableExport(self.tx, search, "csv")
        id_arrays = [
            rows["id"].to_numpy()
            for entity_type in search_export.entity_types
            for rows in search_export._iter_live_rows(entity_type)
        ]
        return export_scans.get_linked_ids(self.tx, request.type, np.concatenate([EMPTY_KEYS, *id_arrays])), ()

    def _check_properties(self, where: Sequence[Expression], visible_leaves: dict[str, list[LeafProperty]]) -> None:
        system_properties = [self.request.time_property, *LINK_EXPRESSIONS[self.request.type]]
        for name in (condition.property for expression in where for condition in expression.iter_predicates()):
            if name.lower() not in ("*", "", *system_properties):
                matches = [
                    (matched_type, leaf)
                    for matched_type, type_leaves in self._leaves.items()
                    for leaf in attribute_selection.find_leaves(name, type_leaves)
                ]
                if not matches:
                    raise attribute_selection.make_unknown_property_error(name, visible_leaves, system_properties)
                if any(leaf not in visible_leaves[entity_type] for entity_type, leaf in matches):
                    raise Forbidden(f'"{name}" is pii. Testing it needs the role pii-reader.')

    def _build_schema(self, file_format: str) -> pa.Schema:
        request, export_type = self.request, self.request.type
        leading_columns = {f"{export_type}Id": pa.string(), f"{export_type}Type": pa.string()}
        leading_columns[f"{export_type}LastUpdated"] = _TIMESTAMP_TYPE if file_format == "parquet" else pa.string()
        leading_columns |= dict.fromkeys(ID_COLUMNS if export_type == "record" else (), pa.string())
        trailing_columns = dict.fromkeys(("mergedInto", "splitFrom") if request.joins else (), pa.string())
        trailing_columns |= {"isActive": pa.bool_()} if request.includes_deleted_rows else {}
        # Also reserve the optional system columns, so that an attribute has the same name in every export.
        reserved = {*leading_columns, "mergedInto", "splitFrom", "isActive", UNTYPED_COLUMN}
        leaves = [leaf for type_leaves in self.exported_leaves.values() for leaf in type_leaves]
        list_paths = {leaf.path for leaf in leaves if leaf.many and file_format == "parquet"}
        scalar_type = pa.json_() if file_format in ("json", "jsonl", "xlsx") else pa.string()
        self.column_names = {
            leaf.path: attribute_selection.ATTRIBUTE_PREFIX * (leaf.path in reserved) + leaf.path for leaf in leaves
        }
        return pa.schema(
            leading_columns
            | {name: STRING_LIST if path in list_paths else scalar_type for path, name in self.column_names.items()}
            | trailing_columns
        )

    def _resolve_datatypes(self) -> dict[str, str]:
        """Return the datatype of each column. A column whose datatype differs between entity types is a string."""
        pairs = [
            (self.column_names[leaf.path], leaf.datatype)
            for type_leaves in self.exported_leaves.values()
            for leaf in type_leaves
        ]
        datatypes = dict(pairs)
        return datatypes | {name: "string" for name, datatype in pairs if datatype != datatypes[name]}

    def iter_tables(self) -> Generator[tuple[Int64Array, pa.Table]]:
        """Yield (ids, table) in no particular order. Close the generator before using the transaction again."""
        yield EMPTY_KEYS, self._apply_datatypes(self.schema.empty_table())
        with closing(self._iter_matching_rows()) as batches:
            for entity_type, rows in batches:
                if self.request.limit is not None and self.row_count + len(rows) > self.request.limit:
                    rows, self.is_truncated = rows.slice(0, self.request.limit - self.row_count), True
                self.row_count += len(rows)
                self.deleted_count += 0 if "content" in rows.column_names else len(rows)
                if len(rows):
                    yield rows["id"].to_numpy(), self._build_table(entity_type, rows)
                if self.is_truncated:
                    return

    def _iter_matching_rows(self) -> Generator[tuple[str, pa.Table]]:
        seen_ids = [EMPTY_KEYS]
        for entity_type in self.entity_types:
            for rows in self._iter_live_rows(entity_type):
                if self._include_deleted:
                    seen_ids.append(rows["id"].to_numpy())
                yield entity_type, rows
        for entity_type in self.entity_types if self._include_deleted else ():
            if deleted_rows := list(self._build_scan(entity_type).iter_deleted_rows(self.tx)):
                rows = self._select_latest_deletions(
                    entity_type, pa.concat_tables(deleted_rows), np.concatenate(seen_ids)
                )
                seen_ids.append(rows["id"].to_numpy())
                yield entity_type, rows

    def _select_latest_deletions(self, entity_type: str, deleted_rows: pa.Table, seen_ids: Int64Array) -> pa.Table:
        """Return the latest deletion of each id that is not in `seen_ids`."""
        # An erased record may have no source any more, but its deletion must reach every consumer.
        deleted_rows = self.filters[entity_type].filter_rows(
            deleted_rows, "erased" if self.request.type == "record" else "false"
        )
        if not self.request.include_deletes:
            deleted_rows = deleted_rows.filter(deleted_rows["merged_into"].is_valid())
        deleted_rows = deleted_rows.sort_by([("time", "descending")])
        ids, first_indexes = np.unique(deleted_rows["id"].to_numpy(), return_index=True)
        return deleted_rows.take(first_indexes[~np.isin(ids, seen_ids)])

    def _build_scan(self, entity_type: str) -> ExportScan:
        request = self.request
        return ExportScan(
            request.type, entity_type, request.since, self._ids, self.filters[entity_type].links, request.joins
        )

    def _iter_live_rows(self, entity_type: str) -> Iterator[pa.Table]:
        scan, link_values = self._build_scan(entity_type), LinkValues([])
        if (link_properties := self._links.get(entity_type)) and link_properties.leaves:
            scan = replace(scan, relinked=link_properties.find_changes(scan.since) if scan.since else None)
            link_values = link_properties.read_values(None, scan.list_changed_ids(self.tx))
        for rows in _prefetch_tables(scan.iter_live_rows(self.tx)):
            content = link_values.add_to_golden(rows["id"].to_numpy(), rows["content"])
            yield self.filters[entity_type].filter_rows(rows.drop_columns("content").append_column("content", content))

    def _build_table(self, entity_type: str, rows: pa.Table) -> pa.Table:
        export_type, available_columns, row_count = self.request.type, rows.column_names, len(rows)
        times = rows["time"].combine_chunks()
        if self.schema.field(f"{export_type}LastUpdated").type != _TIMESTAMP_TYPE:
            encoded_times = pc.dictionary_encode(times)
            times = pa.array(map(format_timestamp, encoded_times.dictionary.to_pylist()), pa.string()).take(
                encoded_times.indices
            )
        columns = {
            f"{export_type}Id": format_public_ids(export_type[0], rows["id"].to_numpy()),
            f"{export_type}Type": pa.repeat(entity_type, row_count),
            f"{export_type}LastUpdated": times,
            "isActive": pa.repeat("content" in available_columns, row_count),
        }
        columns |= {
            name: rows[source_column]
            for name, source_column in zip(ID_COLUMNS, ("source", "source_id"), strict=True)
            if source_column in available_columns
        }
        for name, source_column in (("mergedInto", "merged_into"), ("splitFrom", "split_from")):
            if source_column in available_columns:
                columns[name] = pc.if_else(
                    rows[source_column].is_valid(),
                    format_public_ids("e", rows[source_column].fill_null(0).to_numpy()),
                    None,
                )
        if "content" in available_columns and (leaves := self.exported_leaves[entity_type]):
            from goldhub.tasks.export import attribute_values

            names = [self.column_names[leaf.path] for leaf in leaves]
            attribute_columns = attribute_values.extract_columns(
                rows["content"], leaves, [self.schema.field(name).type for name in names]
            )
            columns |= dict(zip(names, attribute_columns, strict=True))
        ordered_columns = [
            columns[field.name] if field.name in columns else pa.nulls(row_count, field.type) for field in self.schema
        ]
        return self._apply_datatypes(pa.table(ordered_columns, schema=self.schema))


def _prefetch_tables(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Read the next table while the current one is written, so that the database server is not idle."""
    with ThreadPoolExecutor(1, "export") as reader:
        pending = reader.submit(next, tables, None)
        while (table := pending.result()) is not None:
            pending = reader.submit(next, tables, None)
            yield table


def _build_source_filter(names: Sequence[str]) -> Expression:
    return Expression(operation="or", expressions=[Expression(property="record_source", value=name) for name in names])
