"""Records as a person reads them: a name and the values that the user may see."""

from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.record_display import DisplayedRecord, display_rows
from goldhub.model import instance_columns
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array
from goldhub.store import document_reads

HIDDEN_RECORD = DisplayedRecord("(a record that you may not read)", {})


def display_versions(session: EntityTypeSession, rows: Chunk) -> dict[tuple[int, int], DisplayedRecord]:
    """Return the `rows` that the user may read, without PII, by key and stamp."""
    rows, pii = document_reads.filter_readable(session.tx, rows), session.tx.access.pii
    leaves = [leaf for leaf in session.rules.leaves.values() if not pii.is_property_hidden(session.type, leaf.path)]
    names = [
        f"{source}/{record_id}" if source and record_id else uri
        for source, record_id, uri in zip(
            rows.get_sources().to_pylist(),
            rows.rows["record_id"].to_pylist(),
            rows.rows["uri"].to_pylist(),
            strict=True,
        )
    ]
    records = display_rows(names, instance_columns.extract_columns(rows.rows["content"], leaves))
    return dict(zip(zip(rows.keys.tolist(), rows.stamp_ids.tolist(), strict=True), records, strict=True))


def display_live_records(session: EntityTypeSession, keys: Int64Array) -> dict[int, DisplayedRecord]:
    """Return the live records among `keys` that the user may read, without PII, by key."""
    rows = document_reads.read_live(session.tx, session.database, keys)
    return {key: record for (key, _), record in display_versions(session, rows).items()}
