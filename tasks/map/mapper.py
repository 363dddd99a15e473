"""Execution of a mapping step on a chunk of rows or on in-memory documents."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import InputError, ProjectError
from goldhub.jobs.content import Content, to_content
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_context import StepContext
from goldhub.jobs.worker_context import WorkerContext
from goldhub.model.document import Chunk, Document, Failure, Stamp, WriteInfo
from goldhub.model.envelope import render_document, resolve_stamp_headers
from goldhub.model.identifiers import find_key_indices
from goldhub.model.mapping_compiler import CompiledMapping, MappingTarget
from goldhub.model.mapping_source import MappingSource, parse_mapping_source, parse_row_root
from goldhub.model.module_loader import wrap_with_argument_binding
from goldhub.model.posted_values import POSTED_KEY
from goldhub.model.step import group_permissions_by_role
from goldhub.model.xpath.functions import DictionaryCache, EvaluationContext, to_xpath_items
from goldhub.profiling.data_quality import find_rejected_records, get_rejecting_rules
from goldhub.tasks.map.column_mapper import ColumnMapper
from goldhub.tasks.map.document_mapper import MappedInstance, ValidationError, build_validation_header, map_document
from goldhub.tasks.map.item_columns import Mask, NotColumnar, join_strings

_RESET_HEADERS = {"createdOn": "currentDateTime", "createdBy": "currentUser"}
_INHERITED_COLUMNS = ("record_id", "file", "line")


class StepMapper:
    def __init__(self, worker_context: WorkerContext) -> None:
        step = self.step = worker_context.step
        mapping = self.mapping = CompiledMapping.from_step(worker_context.project, step)
        self.reader, self._context = worker_context.reader, StepContext(worker_context)
        module = mapping.parameters_module
        self._get_parameter_values = module and wrap_with_argument_binding(
            worker_context.project.load_function(module, "getParameterValues")
        )
        self.dictionaries = DictionaryCache(self._read_dictionary)
        self.column_mapper: ColumnMapper | None = None
        with suppress(NotColumnar):
            self.column_mapper = ColumnMapper(mapping, self.dictionaries)
        entities = {target.entity.title: target.entity for target in mapping.targets}
        self._rejecting_entities = [entity for entity in entities.values() if get_rejecting_rules(entity)]
        self._headers = step.resolve_headers(*_RESET_HEADERS.values())

    def _read_dictionary(self, uri: str) -> bytes | None:
        document = self.reader.read_document(uri, self.step.source_database)
        return document.value if document else None

    def get_columnar_mask(self, chunk: Chunk) -> Mask:
        """Return the mask of rows that the columnar path can map: those whose `content` is the mapping's entire
        input.
        """
        stamp_ids = [
            stamp_id for stamp_id, stamp in chunk.stamps.items() if self.column_mapper and stamp.format == "json"
        ]
        has_content_only = pc.and_(chunk.rows["content"].is_valid(), chunk.rows["body"].is_null())
        is_posted = pc.match_substring_regex(chunk.rows["content"], re.escape(f'"{POSTED_KEY}"')).fill_null(False)
        return np.isin(chunk.stamp_ids, stamp_ids) & has_content_only.to_numpy() & ~is_posted.to_numpy()

    def map_chunk(self, chunk: Chunk) -> StepOutcome:
        is_columnar, parts = self.get_columnar_mask(chunk), []
        if is_columnar.any():
            mapped, needs_fallback = self._map_columnar(chunk if is_columnar.all() else chunk.filter(is_columnar))
            is_columnar[is_columnar] = ~needs_fallback
            parts.append(mapped)
        failures: list[Failure] = []
        if len(indices := np.flatnonzero(~is_columnar)):
            parts.append(self._map_per_document(chunk.take(indices), indices.tolist(), failures))
        mapped = self._remove_rejected(_merge_in_input_order(parts, chunk), chunk, failures)
        return StepOutcome(chunk.keys, mapped, failures, replaces=True, reads=set(self.reader.reads))

    def _remove_rejected(self, mapped: Chunk, inputs: Chunk, failures: list[Failure]) -> Chunk:
        """Fail each of `inputs` whose output violates a rule with `"onFailure": "fail"`, and return the others'."""
        messages: dict[int, str] = {}
        for entity in self._rejecting_entities:
            stamp_ids = [stamp_id for stamp_id, stamp in mapped.stamps.items() if stamp.entity_type == entity.title]
            rows = np.flatnonzero(np.isin(mapped.stamp_ids, stamp_ids))
            rejections = find_rejected_records(mapped.rows["content"].take(rows), entity)
            parent_keys = mapped.get_parent_keys()[rows[list(rejections)]]
            messages |= zip(find_key_indices(parent_keys, inputs.keys).tolist(), rejections.values(), strict=True)
        if not messages:
            return mapped
        uris = inputs.rows["uri"]
        failures += [Failure(index, uris[index].as_py(), "ValidationError", text) for index, text in messages.items()]
        failures.sort(key=lambda failure: failure.position)
        return mapped.filter(~np.isin(mapped.get_parent_keys(), inputs.keys[list(messages)]))

    def _map_columnar(self, chunk: Chunk) -> tuple[Chunk, Mask]:
        assert self.column_mapper
        rows, parents = chunk.rows, chunk.get_used_stamps()
        roots, source_uris = rows["content"].combine_chunks(), rows["uri"].combine_chunks()
        if any(stamp.info for stamp in parents.values()):
            # The JSON that wraps an entity's properties, with a NUL placeholder for them.
            templates = {
                stamp_id: _build_instance_template(stamp).partition("\0") for stamp_id, stamp in parents.items()
            }
            prefixes, suffixes = (
                chunk.expand_stamp_values(
                    {stamp_id: template[i] for stamp_id, template in templates.items()}, pa.string()
                )
                for i in (0, 2)
            )
            roots = join_strings(prefixes, roots, suffixes)
        uris, contents, needs_fallback = self.column_mapper.map_documents(roots, source_uris)
        stamps = {
            stamp_id: self._build_stamp(
                self.mapping.primary_target, parent, resolve_stamp_headers(parent), parent.triples
            )
            for stamp_id, parent in parents.items()
        }
        columns = {name: rows[name] for name in ("stamp", *_INHERITED_COLUMNS)} | {"uri": uris, "content": contents}
        if pc.all(is_same_uri := pc.equal(uris, source_uris)).as_py():
            columns["key"] = rows["key"]
        else:
            columns["parent_key"] = pc.if_else(is_same_uri, None, rows["key"])
        mapped = Chunk.from_columns(stamps, **columns)
        return mapped.filter(~needs_fallback) if needs_fallback.any() else mapped, needs_fallback

    def _map_per_document(self, chunk: Chunk, indices: list[int], failures: list[Failure]) -> Chunk:
        needs_full_document = self._get_parameter_values or self.mapping.entire_record
        loads_documents = needs_full_document or any(
            stamp.shape == "plain" for stamp in chunk.get_used_stamps().values()
        )
        documents = self.reader.render_documents(chunk) if loads_documents else []
        rows: list[dict[str, Any]] = []
        stamps: dict[Any, tuple[int, Stamp]] = {}
        variables, batch_size = {}, self.step.batch_size
        for index, row in enumerate(chunk.rows.to_pylist()):
            parent = chunk.stamps[row["stamp"]]
            if index % batch_size == 0:
                variables = self.compute_variables(map(to_content, documents[index : index + batch_size]))
            try:
                uses_document = needs_full_document or parent.shape == "plain"
                source = parse_mapping_source(documents[index], self.mapping.entire_record) if uses_document else None
                root = source.root if source else parse_row_root(parent, row["content"], row["body"])
                instances = map_document(
                    self.mapping, EvaluationContext(root, row["uri"], variables, self.dictionaries)
                )
            except InputError as error:
                failures.append(Failure(indices[index], row["uri"], type(error).__name__, str(error)))
                continue
            if source and parent.shape != "plain":
                source = None  # use the stamp's headers, which many rows share
            has_one_primary = sum(instance.target is self.mapping.primary_target for instance in instances) == 1
            for instance in instances:
                key = (
                    row["stamp"],
                    id(instance.target),
                    instance.missing_properties,
                    source and _build_inheritance_key(source),
                )
                if key not in stamps:
                    inherited = (
                        (source.headers, source.triples) if source else (resolve_stamp_headers(parent), parent.triples)
                    )
                    stamps[key] = (
                        len(stamps),
                        self._build_stamp(instance.target, parent, *inherited, instance.missing_properties),
                    )
                is_sole_primary = has_one_primary and instance.target is self.mapping.primary_target
                rows.append(_build_row(instance, row, is_sole_primary) | {"stamp": stamps[key][0]})
        columns = {key: [row[key] for row in rows] for key in (rows[0] if rows else ("uri", "stamp"))}
        return Chunk.from_columns(dict(stamps.values()), **columns)

    def compute_variables(self, batch: Iterable[Content]) -> dict[str, Any]:
        if not self._get_parameter_values:
            return {}
        values = self._get_parameter_values(
            (list(batch),), {"context": self._context, "options": self._context.options}
        )
        if not isinstance(values, dict):
            raise ProjectError(f"{self.mapping.parameters_module}: getParameterValues must give a dict.")
        return {name: to_xpath_items(value) for name, value in values.items()}

    def map_source_document(self, document: Document, variables: dict[str, Any], written: WriteInfo) -> list[Document]:
        """Return the documents mapped from the source `document`. Raise InputError if mapping fails."""
        source = parse_mapping_source(document, self.mapping.entire_record)
        scope = EvaluationContext(source.root, document.uri, variables, self.dictionaries)
        unstored = Stamp(self.step.source_database)
        mapped = []
        for instance in map_document(self.mapping, scope):
            if message := find_rejected_records(pa.array([instance.content]), instance.target.entity).get(0):
                raise ValidationError(message)
            stamp = self._build_stamp(
                instance.target, unstored, source.headers, source.triples, instance.missing_properties
            )
            row = {"uri": instance.uri, "content": instance.content, "body": instance.body, "file": None}
            mapped.append(
                render_document(row, replace(stamp, written=written), document if self.mapping.attach_source else None)
            )
        return mapped

    def _build_stamp(
        self,
        target: MappingTarget,
        parent: Stamp,
        inherited: dict[str, Any],
        triples: list[Any],
        missing_properties: Sequence[str] = (),
    ) -> Stamp:
        headers = self._headers | inherited
        headers |= {name: placeholder for name, placeholder in _RESET_HEADERS.items() if name in headers}
        if self.mapping.validation:
            headers.pop("datahub", None)
        if missing_properties:
            headers["datahub"] = build_validation_header(missing_properties)
        inherited_collections = (
            parent.collections if self.step.keeps_collections and target is self.mapping.primary_target else ()
        )
        return Stamp(
            self.step.target_database,
            "mapped",
            "xml" if self.mapping.format == "xml" else "json",
            tuple(dict.fromkeys((*target.collections, *inherited_collections))),
            group_permissions_by_role(target.permissions),
            headers,
            triples,
            parent.metadata,
            info=target.entity.info,
            source=parent.source,
            file=parent.file,
            parent=parent.id,
            attach=self.mapping.attach_source,
        )


def _build_row(instance: MappedInstance, parent: dict[str, Any], is_sole_primary: bool) -> dict[str, Any]:
    return {
        "uri": instance.uri,
        "content": instance.content,
        "body": instance.body,
        # A source record id identifies one instance, so several instances cannot share it.
        "record_id": parent["record_id"] if is_sole_primary else None,
        "file": parent["file"],
        "line": parent["line"],
        "parent_key": None if instance.uri == parent["uri"] else parent["key"],
    }


def _build_inheritance_key(source: MappingSource) -> str:
    return repr(([pair for pair in source.headers.items() if pair[0] not in _RESET_HEADERS], source.triples))


def _build_instance_template(stamp: Stamp) -> str:
    if not stamp.info:
        return "\0"
    return orjson.dumps({"info": stamp.info, stamp.entity_type: orjson.Fragment("\0")}).decode()


def _merge_in_input_order(parts: list[Chunk], inputs: Chunk) -> Chunk:
    """Concatenate `parts` in the order of `inputs`, because the last output for a URI wins."""
    if len(parts) == 1:
        return parts[0]
    columnar_chunk, fallback_chunk = parts
    stamp_id_offset = max(columnar_chunk.stamps) + 1
    column_index = fallback_chunk.rows.column_names.index("stamp")
    rows = fallback_chunk.rows.set_column(column_index, "stamp", pc.add(fallback_chunk.rows["stamp"], stamp_id_offset))
    stamps = {
        **columnar_chunk.stamps,
        **{stamp_id + stamp_id_offset: stamp for stamp_id, stamp in fallback_chunk.stamps.items()},
    }
    combined = Chunk(pa.concat_tables([columnar_chunk.rows, rows]), stamps)
    return combined.take(pc.sort_indices(pc.index_in(combined.get_parent_keys(), inputs.rows["key"])))
