"""Reads of stored documents by key, by version and by change time."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.model.database import Database
from goldhub.model.document import ROW_SCHEMA, Chunk, Document
from goldhub.model.envelope import render_document
from goldhub.model.identifiers import Int64Array
from goldhub.store import large_documents, stamps
from goldhub.store.database import Transaction

DOCUMENT_COLUMNS = ", ".join(f"d.{stamp_id}" for stamp_id in ROW_SCHEMA.names)
# A revision with a null time belongs to the current transaction.
REVISIONS_SINCE = "(select id from revision where at > %(since)s or at is null)"
_MAX_PREPARED_KEYS = 200  # up to this many keys, a prepared query is faster than COPY

_VERSIONS = """
from unnest(%(keys)s::bigint[], %(stamps)s::bigint[]) v (key, stamp)
cross join lateral (select * from document d where d.key = v.key and d.stamp + 0 = v.stamp limit 1) d
"""
# The "+ 0" above makes the planner use the index on `key`: a stamp can have a million rows.

_DELETED = f"""
select distinct d.key from document d
where d.retired_in = any(array{REVISIONS_SINCE}) and d.database = %(database)s and d.uri <> '' and not exists (
    select from document n where n.key = d.key and n.database = d.database and n.retired_in is null)
"""

_OUTPUTS = """
select d.key from document d join stamp s on s.id = d.stamp + 0
join revision r on r.id = coalesce(s.origin, s.revision)
where (d.key = any(%(same)s) and d.parent_key is null or d.parent_key = any(%(parents)s))
  and d.database = %(database)s and d.retired_in is null and s.parent is not null
  and (r.flow = %(flow)s and r.step_id = %(step_id)s or r.step = 'resolve' and r.flow is null and not exists (
    select from document p where p.key = coalesce(d.parent_key, d.key) and p.database <> d.database
      and p.retired_in is null))
"""
# A posted record, which the action "resolve" wrote, is retired by the first step that sees its staging row deleted.

_HAS_CHANGES = f"""
select exists (
    select from stamp s where s.revision = any(array{REVISIONS_SINCE}) and s.database = %(database)s
      and (%(everything)s or s.collections && %(collections)s::text[])
) or exists (
    select from document d join stamp s on s.id = d.stamp
    where d.retired_in = any(array{REVISIONS_SINCE}) and d.database = %(database)s
      and (%(everything)s or s.collections && %(collections)s::text[] or d.key = any(%(keys)s))
) or exists (
    select from document d join stamp s on s.id = d.stamp + 0
    where d.key = any(%(keys)s) and d.database = %(database)s and s.revision = any(array{REVISIONS_SINCE}))
"""


def read_chunk(tx: Transaction, from_where: str, /, use_prepared: bool = False, **parameters: Any) -> Chunk:
    """Return the rows of `document d` selected by `from_where`, the FROM and WHERE clauses of a query."""
    query = f"select {DOCUMENT_COLUMNS} {from_where}"
    if use_prepared:
        result_rows = tx.fetch_prepared(query, **parameters)
        rows = (
            pa.table(list(zip(*result_rows, strict=True)), schema=ROW_SCHEMA)
            if result_rows
            else ROW_SCHEMA.empty_table()
        )
    else:
        rows = tx.fetch_table(query, ROW_SCHEMA, **parameters)
    return Chunk(rows, stamps.read_stamps(tx, rows["stamp"].to_numpy()))


def read_live(tx: Transaction, database: Database, keys: Int64Array) -> Chunk:
    from_where = "from document d where d.key = any(%(keys)s) and d.database = %(database)s and d.retired_in is null"
    return read_chunk(tx, from_where, len(keys) <= _MAX_PREPARED_KEYS, keys=keys, database=int(database))


def get_live_stamp_ids(tx: Transaction, database: Database, keys: Int64Array) -> dict[int, int]:
    query = f"select key, stamp from document where key = any(%(keys)s) and database = {int(database)}"
    return dict(tx.execute(f"{query} and retired_in is null", keys=keys).fetchall())


def read_versions(tx: Transaction, keys: Int64Array, stamp_ids: Int64Array) -> Chunk:
    """Return the exact versions (`keys`, `stamp_ids`), live or retired. An erased version has an empty URI."""
    return read_chunk(tx, _VERSIONS, len(keys) <= _MAX_PREPARED_KEYS, keys=keys, stamps=stamp_ids)


def read_parents(tx: Transaction, children: Chunk) -> Chunk:
    """Return the versions that `children` were derived from."""
    parent_stamp_ids = children.expand_stamp_values(
        {stamp_id: stamp.parent or 0 for stamp_id, stamp in children.stamps.items()}, pa.int64()
    ).to_numpy()
    return read_versions(tx, children.get_parent_keys()[parent_stamp_ids > 0], parent_stamp_ids[parent_stamp_ids > 0])


def filter_readable(tx: Transaction, chunk: Chunk) -> Chunk:
    """Return the rows of `chunk` that the transaction's user may read. PII is not redacted."""
    unreadable_stamp_ids = [
        stamp_id for stamp_id, stamp in chunk.stamps.items() if not tx.access.has_capability("read", stamp.permissions)
    ]
    return (
        chunk.filter(~np.isin(chunk.rows["stamp"].to_numpy(), unreadable_stamp_ids)) if unreadable_stamp_ids else chunk
    )


def render_documents(tx: Transaction, chunk: Chunk, load_large: bool = True) -> list[Document]:
    """Return the rows of `chunk` as full documents with their attachments, in the same order."""
    attachments: dict[tuple[int, int], Document] = {}
    if attaching_stamp_ids := [stamp_id for stamp_id, stamp in chunk.stamps.items() if stamp.attach]:
        parent_chunk = read_parents(tx, chunk.filter(np.isin(chunk.rows["stamp"].to_numpy(), attaching_stamp_ids)))
        parent_chunk = filter_readable(tx, parent_chunk.filter(parent_chunk.rows["uri"].to_numpy() != ""))
        parent_versions = zip(parent_chunk.keys.tolist(), parent_chunk.rows["stamp"].to_pylist(), strict=True)
        attachments = dict(zip(parent_versions, render_documents(tx, parent_chunk), strict=True))
    documents = []
    for row in chunk.rows.to_pylist():
        stamp = chunk.stamps[row["stamp"]]
        if stamp.large and load_large:
            row["body"] = b"".join(large_documents.iter_parts(tx, row["key"], row["body"]))
        parent_version = (row["parent_key"] or row["key"], stamp.parent or 0)
        documents.append(render_document(row, stamp, attachments.get(parent_version) if stamp.attach else None))
    return documents


def get_uris(tx: Transaction, keys: Int64Array) -> dict[int, str]:
    """Return the URIs by key, including deleted documents but not erased ones."""
    query = "select distinct on (key) key, uri from document where key = any(%(keys)s) and uri <> ''"
    return dict(tx.execute(query, keys=keys).fetchall())


def get_keys_deleted_since(tx: Transaction, database: Database, since: datetime) -> Int64Array:
    return tx.fetch_ints(_DELETED, database=int(database), since=since)


def get_output_keys(
    tx: Transaction, database: Database, flow: str, step_id: str, input_keys: Int64Array, excluded_keys: Int64Array
) -> Int64Array:
    """Return the keys of the live documents that a step derived from `input_keys`, except `excluded_keys`."""
    parameters = {"database": int(database), "flow": flow, "step_id": step_id}
    output_keys = tx.fetch_ints(
        _OUTPUTS, same=np.setdiff1d(input_keys, excluded_keys), parents=input_keys, **parameters
    )
    return np.setdiff1d(output_keys, excluded_keys)


def has_step_written(tx: Transaction, flow: str, step_id: str) -> bool:
    query = "select exists (select from revision where flow = %(flow)s and step_id = %(step_id)s)"
    return tx.fetch_value(query, flow=flow, step_id=step_id)


def has_changes_since(
    tx: Transaction, database: Database, since: datetime, keys: Sequence[int], collections: Iterable[str]
) -> bool:
    """Return whether any document with one of `keys` or in one of `collections` changed after `since`. "" matches every
    collection.
    """
    collection_names = list(collections)
    parameters = {
        "keys": np.array(keys, np.int64),
        "collections": collection_names,
        "everything": "" in collection_names,
    }
    return tx.fetch_value(_HAS_CHANGES, database=int(database), since=since, **parameters)
