"""Stamps: the metadata that the rows of one write share."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np
import orjson

from goldhub.common import exact_json
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Stamp, WriteInfo
from goldhub.model.envelope import add_step_run
from goldhub.model.identifiers import Int64Array
from goldhub.model.xsd import to_json
from goldhub.store.database import Transaction

_SHARED_FIELDS = (
    "shape",
    "headers",
    "triples",
    "metadata",
    "properties",
    "quality",
    "info",
    "derived",
    "attach",
    "large",
    "jobs",
    "steps",
    "restores",
    "parent_restores",
)
_COPY = """
copy stamp (id, revision, database, collections, entity_type, format, source, file, parent, origin,
            permissions, shared, signature, size, weight) from stdin
"""
_READ = """
select s.id, s.database, s.format, s.collections, s.permissions::text, s.source, s.file, s.parent,
       s.shared::text, r.id, r.at, r."user", r.job_id, r.flow, r.step
from stamp s join revision r on r.id = coalesce(s.origin, s.revision)
where s.id = any(%(ids)s)
"""


def add_stamps(tx: Transaction, stamps: Sequence[Stamp], row_counts: Int64Array, byte_counts: Int64Array) -> Int64Array:
    """Insert `stamps` and return their ids."""
    revision = tx.revision
    stamp_ids = tx.fetch_value(
        "select array_agg(nextval('stamp_id_seq')) from generate_series(1, %(n)s)", n=len(stamps)
    )
    with tx.driver_connection.cursor().copy(_COPY) as copy:
        for stamp_id, stamp, row_count, byte_count in zip(
            stamp_ids, stamps, row_counts.tolist(), byte_counts.tolist(), strict=True
        ):
            shared = {name: getattr(stamp, name) for name in _SHARED_FIELDS if getattr(stamp, name)}
            metadata_columns = (list(stamp.collections), stamp.entity_type, stamp.format, stamp.source, stamp.file)
            json_columns = (orjson.dumps(stamp.permissions).decode(), to_json(shared).decode())
            id_columns = (stamp_id, revision, int(stamp.database))
            copy.write_row(
                (
                    *id_columns,
                    *metadata_columns,
                    stamp.parent,
                    stamp.origin,
                    *json_columns,
                    stamp.compute_signature(),
                    row_count,
                    byte_count,
                )
            )
    return np.array(stamp_ids, np.int64)


def read_stamps(tx: Transaction, stamp_ids: Iterable[int] | Int64Array) -> dict[int, Stamp]:
    requested_ids = np.unique(
        stamp_ids if isinstance(stamp_ids, np.ndarray) else np.fromiter(stamp_ids, np.int64)
    ).tolist()
    cache: dict[int, Stamp] = tx.cache.setdefault("stamps", {})
    if missing_ids := [stamp_id for stamp_id in requested_ids if stamp_id not in cache]:
        for row in (tx.fetch_prepared if len(missing_ids) < 100 else tx.execute)(_READ, ids=np.array(missing_ids)):
            stamp_id, database, document_format, collections, permissions, source, file, parent, shared = row[:9]
            revision, written_at, *author = row[9:]
            cache[stamp_id] = Stamp(
                Database(database),
                format=document_format,
                collections=collections,
                permissions=orjson.loads(permissions),
                source=source,
                file=file,
                parent=parent,
                id=stamp_id,
                # A revision's time is null only within the transaction that is writing it.
                written=WriteInfo(revision, written_at or datetime.now(UTC), *author),
                **exact_json.loads(shared.encode()),
            )
    return {stamp_id: cache[stamp_id] for stamp_id in requested_ids if stamp_id in cache}


def get_signatures(tx: Transaction, stamp_ids: Int64Array) -> dict[int, str]:
    query = "select id, signature from stamp where id = any(%(ids)s)"
    return dict(tx.execute(query, ids=np.unique(stamp_ids)).fetchall())


def get_latest_stamp(tx: Transaction, entity_type: str, source: str) -> Stamp | None:
    """Return the stamp of the newest records of `source`, preferring those that a step wrote."""
    query = """select s.id from stamp s join revision r on r.id = coalesce(s.origin, s.revision)
        where s.entity_type = %(type)s and s.source = %(source)s order by r.flow is null, s.id desc limit 1"""
    stamp_id = tx.fetch_value(query, type=entity_type, source=source)
    return read_stamps(tx, [stamp_id])[stamp_id] if stamp_id else None


def add_step_history(tx: Transaction, chunk: Chunk, job_id: str, step: str) -> Chunk:
    """Return `chunk` with each stamp's job and step history set to its parent's plus `job_id` and `step`."""
    parents = read_stamps(tx, {stamp.parent for stamp in chunk.stamps.values() if stamp.parent})
    updated_stamps = {
        stamp_id: add_step_run(stamp, parents.get(stamp.parent or 0), job_id, step)
        for stamp_id, stamp in chunk.stamps.items()
    }
    return Chunk(chunk.rows, updated_stamps)
