"""Reading of the stored records that input rows would replace."""

from typing import Any

import pyarrow as pa

from goldhub.common import exact_json
from goldhub.jobs.step_run import StepRun
from goldhub.model.identifiers import hash_uris
from goldhub.profiling.record_ids import IdentifiedBatch
from goldhub.store import document_reads
from goldhub.tasks.ingest.document_uris import build_row_uris
from goldhub.tasks.ingest.settings import IngestSettings


def read_stored_rows(context: StepRun, settings: IngestSettings, batch: IdentifiedBatch) -> list[str | None]:
    """Return the JSON text of the live record with the id of each row of `batch`, or None for a new id."""
    if not len(batch.ids):
        return []
    keys = hash_uris(build_row_uris(context.step, settings, batch))
    with context.store.open_snapshot() as tx:
        stored = document_reads.read_live(tx, context.step.target_database, keys)
    contents = dict(zip(stored.keys.tolist(), stored.rows["content"].to_pylist(), strict=True))
    return [contents.get(key) for key in keys.tolist()]


def take_rows(batch: IdentifiedBatch, mask: pa.Array) -> IdentifiedBatch:
    return IdentifiedBatch(batch.rows.filter_rows(mask), batch.sources.filter(mask), batch.ids.filter(mask))


def flatten_record(text: str) -> dict[str, str]:
    """Return the non-blank values of the JSON object `text` by dotted path. An array's values are joined."""
    values: dict[str, str] = {}

    def add_values(path: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, member in value.items():
                add_values(f"{path}.{key}" if path else key, member)
        elif isinstance(value, list):
            for item in value:
                add_values(path, item)
        elif value is not None and str(value).strip() and not path.startswith("$"):
            values[path] = f"{values.get(path, '')} {value}".strip()

    add_values("", exact_json.decode_numbers_as_text(text))
    return values
