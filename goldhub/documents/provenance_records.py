"""Provenance records, derived on read from document versions, their parents and the jobs that wrote them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from goldhub.common.errors import GoldhubError, NotFound
from goldhub.common.timestamps import format_timestamp
from goldhub.mastering.datahub_documents import build_merged_uri
from goldhub.mastering.entity_view import EntityView, InstanceFlattener
from goldhub.mastering.name_resolution import parse_entity_id
from goldhub.model.database import Database
from goldhub.model.document import Chunk, WriteInfo
from goldhub.model.flow_definition import get_builtin_definition
from goldhub.model.identifiers import MERGED_URI_PREFIX, hash_uris
from goldhub.model.mapping_compiler import CompiledMapping
from goldhub.model.mapping_source import parse_mapping_source
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.model.xpath.expression import XPathExpression
from goldhub.model.xpath.functions import EvaluationContext
from goldhub.model.xpath.nodes import get_string_value
from goldhub.model.xpath.origins import collect_source_columns
from goldhub.store import document_reads, entity_versions, provenance
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion

PROVENANCE_LEVELS = ("off", "coarse", "fine")

ProvenanceRecord = dict[str, Any]


@dataclass
class ProvenanceTracer:
    """Builds provenance records, newest first: the document's own, then those of its ancestors.

    `level`, if set, overrides each step's provenance level.
    """

    tx: Transaction
    project: Project | None
    level: str | None = None
    """Instead of each step's own."""

    def trace_document(self, uri: str, database: Database) -> list[ProvenanceRecord]:
        """Return the provenance records of `uri`, which may also be an entity id."""
        entity_id = parse_entity_id(uri) if uri.startswith(MERGED_URI_PREFIX) or "/" not in uri else None
        if (
            entity_id is not None
            and (version := entity_versions.get_versions_as_of(self.tx, [entity_id]).get(entity_id))
            and version.keys
        ):
            view = EntityView(self.tx, version)
            if len(document_reads.filter_readable(self.tx, view.rows)) == len(view.rows):
                return [self._build_merged_record(view, version), *self._trace_stored_rows(view.rows)]
        if not len(
            rows := document_reads.filter_readable(
                self.tx, document_reads.read_live(self.tx, database, hash_uris([uri]))
            )
        ):
            raise NotFound(f'There is no document "{uri}" in {database.name.lower()}. See `goldhub docs list`.')
        return list(self._trace_stored_rows(rows))

    def _trace_stored_rows(self, rows: Chunk) -> Iterator[ProvenanceRecord]:
        for row_index in range(len(rows)):
            row_chunk = rows.take([row_index])
            while len(row_chunk):
                parent = document_reads.filter_readable(self.tx, document_reads.read_parents(self.tx, row_chunk))
                parent = parent.filter(parent.rows["uri"].to_numpy() != "")  # exclude erased parents
                yield self._build_version_record(row_chunk, parent)
                row_chunk = parent

    def _build_version_record(self, row_chunk: Chunk, parent: Chunk) -> ProvenanceRecord:
        row = row_chunk.rows.to_pylist()[0]
        stamp = row_chunk.stamps[row["stamp"]]
        assert stamp.written
        step, level = self._get_step_and_level(stamp.written)
        declared = step and provenance.get_declared_provenance(
            self.tx, stamp.database, row["key"], step.flow_name, step.name
        )
        level = "off" if declared is False and not self.level else level
        record = _build_record(row["uri"], stamp.database, stamp.written, step, level)
        if level == "off":
            return record
        record["derivedFrom"] = parent.rows["uri"].to_pylist()
        if not len(parent):
            origin = {"source": stamp.source, "file": row["file"] or stamp.file, "line": row["line"]}
            record |= {key: value for key, value in origin.items() if value is not None}
        if level == "fine" and declared:
            record["properties"] = _build_declared_properties(declared)
        elif level == "fine" and step and step.builtin and step.type == "mapping" and len(parent):
            with suppress(GoldhubError):  # the project no longer has the model or a function
                record["properties"] = self._build_mapped_properties(step, stamp.entity_type, row["content"], parent)
        return record

    def _build_mapped_properties(
        self, step: Step, entity_type: str | None, content: str, parent: Chunk
    ) -> list[ProvenanceRecord]:
        if not self.project:
            return []
        mapping, (document,) = (
            CompiledMapping.from_step(self.project, step),
            document_reads.render_documents(self.tx, parent),
        )
        scope = EvaluationContext(parse_mapping_source(document, mapping.entire_record).root, document.uri)
        properties = []
        for target in (target for target in mapping.targets if target.entity.title == entity_type):
            values = InstanceFlattener(self.tx, target.entity)(content)
            for column in (column for column in target.get_mapped_columns() if column.path in values):
                sources = [
                    _build_source(
                        document.uri,
                        source_column.name,
                        [get_string_value(item) for item in XPathExpression(source_column.xpath).select(scope)],
                    )
                    for source_column in collect_source_columns(column.origin)
                ]
                properties.append(_build_property(column.path, values[column.path], column.text, sources))
        return properties

    def _build_merged_record(self, view: EntityView, version: EntityVersion) -> ProvenanceRecord:
        flow = version.job_id and provenance.get_job_flow(self.tx, version.job_id)
        written = WriteInfo(version.revision, version.at, version.user, version.job_id, flow, version.step)
        step, level = self._get_step_and_level(written)
        document_format = view.merge_config.stored.format
        record = _build_record(
            build_merged_uri(version.id, document_format) if len(version.keys) > 1 else view.id,
            view.session.database,
            written,
            step,
            level,
        )
        if level != "off":
            record["derivedFrom"] = view.rows.rows["uri"].to_pylist()
        if level == "fine":
            record["properties"] = [
                _build_property(
                    origin.path,
                    origin.value,
                    origin.rule,
                    [_build_source(uri, origin.path, [origin.value]) for uri in origin.uris],
                )
                for origin in view.origins
            ]
        return record

    def _get_step_and_level(self, written: WriteInfo) -> tuple[Step | None, str]:
        """Return the step as it was run, and its provenance level.

        The latest run may raise the level, since a run that changes nothing writes no new version.
        """
        steps = []
        for job_id in (written.job_id, None) if written.job_id and written.flow and written.step else ():
            flow, step_name = written.flow or "", written.step or ""
            if step_definition := provenance.find_step_definition(self.tx, flow, step_name, job_id):
                definition_name = step_definition["stepDefinitionName"]
                builtin = definition_name if get_builtin_definition(definition_name) else None
                steps.append(
                    Step(
                        flow,
                        "",
                        step_name,
                        step_definition["stepDefinitionType"],
                        definition_name,
                        step_definition["options"],
                        builtin=builtin,
                    )
                )
        level = self.level or max((step.provenance for step in steps), key=PROVENANCE_LEVELS.index, default="coarse")
        # A property record repeats source values under arbitrary names, so PII cannot be redacted from it.
        return next(iter(steps), None), "coarse" if level == "fine" and self.tx.access.pii else level


def _build_record(uri: str, database: Database, written: WriteInfo, step: Step | None, level: str) -> ProvenanceRecord:
    record: ProvenanceRecord = {
        "location": uri,
        "database": database.label,
        "influencedBy": written.step,
        "level": level,
    }
    if level == "off":
        return record
    change_type = "dhf:DocCreated" if not step or step.type == "ingestion" else "dhf:DocUpdated"
    return record | {
        "time": format_timestamp(written.timestamp),
        "generatedBy": written.job_id,
        "attributedTo": written.user,
        "associatedWith": [step.flow_name, step.name, step.definition_name] if step else [],
        "types": [f"dhf:{step.type.title()}Step", change_type] if step else [change_type],
    }


def _build_declared_properties(declared: dict[str, Any]) -> list[ProvenanceRecord]:
    """Convert Data Hub's `{source URI: {source path: {destination, value}}}` to property records."""
    return [
        _build_property(str(entry.get("destination")), entry.get("value"), None, [_build_source(uri, path, [])])
        for uri, paths in declared.items()
        for path, entry in (paths.items() if isinstance(paths, dict) else ())
        if isinstance(entry, dict)
    ]


def _build_property(path: str, value: Any, rule: str | None, sources: list[ProvenanceRecord]) -> ProvenanceRecord:
    return {"property": path, "value": value, "rule": rule, "sources": sources}


def _build_source(uri: str, path: str, values: list[Any]) -> ProvenanceRecord:
    return {"uri": uri, "path": path, "values": values}
