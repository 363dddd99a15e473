"""The metadata that all documents of one load share."""

from dataclasses import replace
from typing import Any

from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Stamp
from goldhub.tasks.ingest.settings import IngestSettings


def build_step_stamp(context: StepRun, settings: IngestSettings) -> Stamp:
    step, source = context.step, settings.id_scheme.source
    document_format = "binary" if settings.format == "binary" else step.target_format
    if document_format in ("text", "binary"):
        return context.build_stamp(format=document_format, source=source)
    # The time and the user stay placeholders, so that repeating a load changes nothing.
    headers: dict[str, Any] = step.resolve_headers("currentDateTime", "currentUser")
    if settings.has_source:  # the source name replaces the step name
        source_headers = headers.get("sources")
        source_headers = source_headers if isinstance(source_headers, list) else []
        headers["sources"] = [source_header for source_header in source_headers if source_header != {"name": step.name}]
    if not settings.is_document_per_file:
        headers["createdUsingFile"] = ""
    return context.build_stamp(shape="ingested", headers=headers, source=source)


def build_source_stamp(stamp: Stamp, settings: IngestSettings, source: str, file: str | None = None) -> Stamp:
    """Return the step's `stamp` specialized for the documents of `source`."""
    headers = stamp.headers
    if settings.has_source and stamp.shape == "ingested":
        other_sources = (source_header for source_header in headers["sources"] if source_header != {"name": source})
        headers = headers | {"sources": [{"name": source}, *other_sources]}
    return replace(stamp, headers=headers, source=source, file=file)
