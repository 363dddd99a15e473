"""The `context` argument of a project's code, documented in docs/custom-steps.md."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import orjson

from goldhub.common import exact_json
from goldhub.common.timestamps import format_timestamp
from goldhub.jobs.content import Content, decode_value, encode_value, to_content
from goldhub.jobs.worker_context import WorkerContext
from goldhub.model.database import Database
from goldhub.model.document import Document, Stamp
from goldhub.model.entity import Entity
from goldhub.model.envelope import build_envelope, split_envelope
from goldhub.model.query import parse_query


class StepContext:
    def __init__(self, worker_context: WorkerContext) -> None:
        step = worker_context.step
        self._worker_context = worker_context
        self._entities: dict[str, Entity] = {}
        self.flow_name, self.step_name, self.step_number = step.flow_name, step.name, step.number
        self.job_id, self.user, self.now = (
            worker_context.job_id,
            worker_context.user,
            format_timestamp(worker_context.start_time),
        )
        self.options: dict[str, Any] = {"outputFormat": step.target_format} | deepcopy(step.options)
        self.queued_changes: list[Content] = []
        """What `write` and `delete` asked for. It is stored with the batch."""
        self.prefetched_documents: dict[str, Document] = {}
        """Source documents that were read ahead, in one query."""
        self.first_read_uri: str | None = None
        """The first source document that was read since this was last cleared."""

    def document(self, uri: str, database: str | None = None) -> Any:
        """Return the value of the document `uri`, or None. `database` defaults to the step's source."""
        resolved_database = self._resolve_database(database)
        is_source_database = resolved_database == self._resolve_database(None)
        document = (
            self.prefetched_documents.get(uri) if is_source_database else None
        ) or self._worker_context.reader.read_document(uri, resolved_database)
        if document and is_source_database:
            self.first_read_uri = self.first_read_uri or uri
        return document and decode_value(document)

    def search(self, query: str, database: str | None = None) -> Iterator[Content]:
        """Return the content objects that the `cts` `query` selects."""
        return map(to_content, self._search_documents(query, database))

    def uris(self, query: str, database: str | None = None) -> list[str]:
        return [document.uri for document in self._search_documents(query, database)]

    def write(self, uri: str, value: Any, collections: Sequence[str] = (), database: str | None = None) -> None:
        """Store a document that has only these collections, by default in the step's target."""
        context = {"collections": collections, "useContextCollectionsOnly": True}
        self.queued_changes.append(
            Content(uri=uri, value=value, context=context, database=database and Database.from_name(database))
        )

    def delete(self, uri: str) -> None:
        """Delete a document from the step's target."""
        self.queued_changes.append(Content({"uri": uri, "$delete": True}))

    def record(self, value: Any) -> Any:
        """Return a document's properties as JSON values: those of its entity, else of its instance, else the whole
        value.
        """
        row, _ = split_envelope(Document("record", *encode_value(value)), Database.FINAL)
        return row["content"] and decode_value(Document("", row["content"].encode()))

    def envelope(
        self,
        instance: Any,
        headers: dict[str, Any] | None = None,
        triples: Sequence[Any] = (),
        attachments: Any = None,
        entity: str | dict[str, str] | None = None,
    ) -> Any:
        """Return an envelope in the step's format.

        If `entity` is a title, `instance` holds that entity's properties.
        """
        if isinstance(entity, str):
            if entity not in self._entities:
                self._entities[entity] = self._worker_context.project.load_entity(entity)
            entity = self._entities[entity].info
        step = self._worker_context.step
        stamp = Stamp(
            step.target_database,
            "mapped" if entity else "ingested",
            "xml" if step.target_format == "xml" else "json",
            triples=exact_json.loads(encode_value(list(triples))[0]),
            info=entity,
        )
        instance_document = Document("instance", *encode_value(instance))
        content = (
            split_envelope(instance_document, Database.FINAL)[0]["content"]
            if instance_document.format == "xml"
            else instance_document.value.decode()
        )
        if instance_document.format == "text":
            content = orjson.dumps(instance).decode()
        attachment_document = None if attachments is None else Document("", *encode_value(attachments))
        merged_headers = step.resolve_headers(self.now, self.user) | exact_json.loads(encode_value(headers or {})[0])
        envelope_bytes = build_envelope(
            stamp,
            merged_headers,
            content,
            instance_document.value if instance_document.format == "xml" else None,
            attachment_document,
        )
        return decode_value(Document("", envelope_bytes, stamp.format))

    def _search_documents(self, query: str, database: str | None) -> Iterator[Document]:
        return self._worker_context.reader.search_documents(parse_query(query), self._resolve_database(database))

    def _resolve_database(self, name: str | None) -> Database:
        return Database.from_name(name) if name else self._worker_context.step.source_database
