"""Deterministic URIs for ingested documents."""

from urllib.parse import quote

import pyarrow as pa

from goldhub.io.row_batches import evaluate_sql, quote_literal
from goldhub.model.identifiers import build_record_uris
from goldhub.model.step import Step
from goldhub.profiling.record_ids import IdentifiedBatch
from goldhub.tasks.ingest.settings import IngestSettings

_EXTENSIONS = {"json": ".json", "xml": ".xml", "text": ".txt", "binary": ""}


def _percent_encode(uri: str) -> str:
    return quote(uri, safe="/:@!$&'()*+,;=", errors="surrogateescape")


def _apply_replacements(settings: IngestSettings, path: str) -> str:
    for pattern, text in settings.uri_replacements:
        path = pattern.sub(text, path)
    return path


def build_file_uri(settings: IngestSettings, path: str, name: str) -> str:
    return _percent_encode(
        _apply_replacements(settings, path) if settings.uri_replacements else settings.uri_prefix + name
    )


def build_row_uris(step: Step, settings: IngestSettings, identified: IdentifiedBatch) -> pa.Array:
    if settings.has_source and not (settings.uri_prefix or settings.uri_replacements):
        return build_record_uris(step.entity_type or step.name, identified.sources, identified.ids)
    files = identified.rows.files
    directories = (file.rpartition("/")[0] for file in files.dictionary.to_pylist())
    prefixes = [
        _apply_replacements(settings, directory) + "/" if settings.uri_replacements else settings.uri_prefix
        for directory in directories
    ]
    table = pa.table(
        [pa.array(map(_percent_encode, prefixes), pa.string()).take(files.indices), identified.sources, identified.ids],
        ["start", "source", "id"],
    )
    # Data Hub generates a random UUID here; this one is derived from the source and id.
    name_sql = "url_encode(c2)" if settings.id_scheme.id_column else "md5(c1 || chr(31) || c2)::uuid"
    source_sql = "url_encode(c1) || '/'" if settings.has_source else "''"
    uris = evaluate_sql(table, f"c0 || {source_sql} || {name_sql} || {quote_literal(_EXTENSIONS[step.target_format])}")
    return uris.column(0).combine_chunks()
