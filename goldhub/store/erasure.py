"""Erasure of record values from the tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import orjson
import psycopg
import pyarrow as pa

from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import MERGED_URI_PREFIX, Int64Array
from goldhub.store import document_reads, documents, jobs
from goldhub.store.database import ERASURE_LOCK, Transaction
from goldhub.store.predicates import build_nul_safe_json

ERASED_PLACEHOLDER = "(erased)"

_PARENT_CHILD_EDGES = """
select distinct d.database, d.key, p.database, coalesce(d.parent_key, d.key), r.step_id
from document d join stamp s on s.id = d.stamp + 0 join revision r on r.id = coalesce(s.origin, s.revision)
left join stamp p on p.id = s.parent
where d.key = any(%(keys)s) or d.parent_key = any(%(keys)s)
"""
_TARGET_CONDITION = """d.key = any(%(keys)s)
    and (d.database, d.key) in (select * from unnest(%(databases)s::smallint[], %(keys)s::bigint[]))"""
_REDACT_DOCUMENTS = """
update document d set uri = '', record_id = null, file = null, line = null, content = null, body = null
where {} returning stamp
"""
_REDACT_STAMPS = """
update stamp s set shared = '{}', file = null, source = null, collections = '{}', signature = ''
where id = any(%(ids)s) and not exists (select from document d where d.stamp = s.id and d.uri <> '')
"""
_REDACT_FAILURE_COLUMNS = (
    "update failed_item f set item = %(erased)s, message = %(erased)s, content = null, stack = null"
)
# A row that failed to parse has no key, so it is identified by its values.
_REDACT_FAILURES = f"""
{_REDACT_FAILURE_COLUMNS}
where key = any(%(keys)s) or exists (
    select from json_array_elements(%(records)s::json) record
    where (select count(*) from json_array_elements_text(record.value) word
           where strpos(concat(f.item, f.message, f.content, f.stack), word) > 0)
          >= greatest(least(2, json_array_length(record.value)), json_array_length(record.value) / 3, 1))
"""

_VERSION_CONDITION = """d.key = any(%(keys)s)
    and (d.key, d.stamp + 0) in (select * from unnest(%(keys)s::bigint[], %(stamps)s::bigint[]))"""
# Identifies a version by its content, since a restore reuses stamp ids.
_VERSION_FINGERPRINT = "hashtextextended(concat(d.database, d.content, sha256(d.body)), d.key)"
# The earlier versions of the given ones, and what those were derived from.
_ANCESTOR_VERSIONS = """
with recursive ancestor (key, stamp, has_earlier) as (
    select key, stamp, true from unnest(%(keys)s::bigint[], %(stamps)s::bigint[]) v (key, stamp)
    union select next.* from ancestor a join stamp s on s.id = a.stamp, lateral (
        select d.key, d.stamp, true from document d
        where a.has_earlier and d.key = a.key and d.database = s.database and d.stamp + 0 < a.stamp
        union all select coalesce(d.parent_key, d.key), s.parent, d.parent_key is null from document d
        where d.key = a.key and d.stamp + 0 = a.stamp and s.parent is not null) next)
select distinct key, stamp from ancestor
"""
# What was derived from the given records' versions up to the given stamps, other than their own later versions.
_DESCENDANT_VERSIONS = """
with recursive descendant (key, stamp, database) as (
    select d.key, d.stamp, d.database from unnest(%(keys)s::bigint[], %(stamps)s::bigint[]) v (key, stamp)
    join stamp s on s.id = v.stamp
    join document d on d.key = v.key and d.database = s.database and d.stamp + 0 <= v.stamp
    union select d.key, d.stamp, d.database from descendant p
    join document d on (d.key = p.key and d.parent_key is null and d.database <> p.database or d.parent_key = p.key)
    join stamp s on s.id = d.stamp + 0 and s.parent = p.stamp)
select key, stamp from descendant
"""
_FAILURES_OF_STEP = f"""
select f.id, f.content from failed_item f join job j on j.id = f.job_id
where j.flow = %(flow)s and {build_nul_safe_json("j.steps")} -> f.step_number ->> 'name' = %(step)s
  and exists (select from unnest(%(texts)s::text[]) text where strpos(f.content, text) > 0)
"""
_STAMP_BATCH_ROW_COUNT = 200_000

DocumentRef = tuple[int, int]  # (database, key)
VersionRef = tuple[int, int]  # (key, stamp)


@dataclass(frozen=True)
class ParentChildEdge:
    child: DocumentRef
    parent: DocumentRef | None
    step_id: str | None


def acquire_erasure_lock(tx: Transaction) -> None:
    """Wait for writes in progress, and block new ones until the tombstones are committed."""
    tx.acquire_lock(ERASURE_LOCK)


def get_parent_child_edges(tx: Transaction, keys: Int64Array) -> list[ParentChildEdge]:
    """Return the edges from the documents with `keys` to their parents and to the documents derived from them."""
    rows = tx.execute(_PARENT_CHILD_EDGES, keys=keys)
    return [
        ParentChildEdge((database, key), None if parent_database is None else (parent_database, parent_key), step_id)
        for database, key, parent_database, parent_key, step_id in rows
    ]


def _to_parameters(document_refs: Sequence[DocumentRef]) -> dict[str, Any]:
    databases, keys = np.array(document_refs, np.int64).reshape(-1, 2).T
    return {"databases": databases, "keys": keys}


def read_all_versions(tx: Transaction, document_refs: Sequence[DocumentRef]) -> Chunk:
    return document_reads.read_chunk(
        tx, f"from document d where {_TARGET_CONDITION} and d.uri <> ''", **_to_parameters(document_refs)
    )


def _to_version_parameters(versions: Iterable[VersionRef]) -> dict[str, Any]:
    keys, stamp_ids = np.array(sorted(versions), np.int64).reshape(-1, 2).T
    return {"keys": keys, "stamps": stamp_ids}


def read_exact_versions(tx: Transaction, versions: Iterable[VersionRef]) -> Chunk:
    from_where = f"from document d where {_VERSION_CONDITION} and d.uri <> ''"
    return document_reads.read_chunk(tx, from_where, **_to_version_parameters(versions))


def expand_versions(tx: Transaction, versions: set[VersionRef]) -> set[VersionRef]:
    """Return `versions` with their earlier versions, their source documents and what was derived from them."""
    parameters = _to_version_parameters(versions)
    return {*tx.execute(_ANCESTOR_VERSIONS, **parameters), *tx.execute(_DESCENDANT_VERSIONS, **parameters)}


def find_live_versions(tx: Transaction, versions: Iterable[VersionRef]) -> set[DocumentRef]:
    query = f"select database, key from document d where {_VERSION_CONDITION} and retired_in is null"
    return set(tx.execute(query, **_to_version_parameters(versions)))


def get_retirements(tx: Transaction, versions: Iterable[VersionRef]) -> dict[int, int]:
    """Return, by key, the last revision that retired one of `versions`. For a live one, that is this transaction's."""
    query = f"select key, max(coalesce(retired_in, %(now)s)) from document d where {_VERSION_CONDITION} group by key"
    return dict(tx.execute(query, now=tx.revision, **_to_version_parameters(versions)).fetchall())


def hash_versions(tx: Transaction, versions: Iterable[VersionRef]) -> Int64Array:
    """Return the tombstone hashes of `versions`. They reject no write, but let a restore erase the versions again."""
    query = f"select {_VERSION_FINGERPRINT} from document d where {_VERSION_CONDITION} and d.uri <> ''"
    return documents.compute_tombstone_hashes(tx, tx.fetch_ints(query, **_to_version_parameters(versions)))


def was_retired_before(tx: Transaction, version: VersionRef, stamp_id: int) -> bool:
    """Return whether `version` was retired before the documents of `stamp_id` were written, or by the same job."""
    query = f"""select retired.at <= written.at or retired.job_id = written.job_id
        from document d join revision retired on retired.id = d.retired_in,
        stamp s join revision written on written.id = s.revision where s.id = %(stamp)s and {_VERSION_CONDITION}"""
    return bool(tx.fetch_value(query, stamp=stamp_id, **_to_version_parameters([version])))


def iter_retired_versions(tx: Transaction, database: Database, entity_type: str) -> Iterator[Chunk]:
    """Yield the retired versions of the records of `entity_type` that have content, in chunks of whole stamps."""
    condition = "d.retired_in is not null and d.content is not null"
    stamp_sizes = tx.fetch_table(
        f"""select s.id, count(*) from stamp s join document d on d.stamp = s.id
        where s.database = %(database)s and coalesce(s.entity_type, '') = %(type)s and {condition} group by 1""",
        {"id": pa.int64(), "count": pa.int64()},
        database=int(database),
        type=entity_type,
    )
    batch_numbers = np.cumsum(stamp_sizes["count"].to_numpy()) // _STAMP_BATCH_ROW_COUNT
    for batch_number in np.unique(batch_numbers):
        stamp_ids = stamp_sizes["id"].to_numpy()[batch_numbers == batch_number]
        yield document_reads.read_chunk(
            tx, f"from document d where d.stamp = any(%(ids)s) and {condition}", ids=stamp_ids
        )


def read_deleted_documents(tx: Transaction, database: Database, source: str) -> Chunk:
    """Return every version that has content of the documents of `source` that are not live."""
    from_where = """from document d where d.content is not null and d.retired_in is not null
        and d.stamp = any(array(select id from stamp where source = %(source)s and database = %(database)s))
        and not exists (select from document n where (n.key, n.database) = (d.key, d.database)
                        and n.retired_in is null)"""
    return document_reads.read_chunk(tx, from_where, source=source, database=int(database))


def find_referencing_merged_documents(tx: Transaction, uris: Sequence[str]) -> set[DocumentRef]:
    """Return the stored merged documents (imported from an archive) whose headers reference any of `uris`."""
    query = """select database, key from document where starts_with(uri, %(folder)s)
        and exists (select from unnest(%(names)s::bytea[]) name where position(name in body) > 0)"""
    encoded_uris = [encoded_uri for uri in uris for encoded_uri in (orjson.dumps(uri), f">{escape(uri)}<".encode())]
    return set(tx.execute(query, folder=MERGED_URI_PREFIX, names=encoded_uris))


def redact_documents(tx: Transaction, document_refs: Sequence[DocumentRef], versions: Iterable[VersionRef]) -> None:
    """Clear the values of `document_refs` and of the retired `versions`. The empty rows remain as deletion markers."""
    redacted_rows = [
        *tx.execute(_REDACT_DOCUMENTS.format(_TARGET_CONDITION), **_to_parameters(document_refs)),
        *tx.execute(_REDACT_DOCUMENTS.format(_VERSION_CONDITION), **_to_version_parameters(versions)),
    ]
    stamp_ids = np.array([stamp_id for (stamp_id,) in redacted_rows], np.int64)
    tx.execute(_REDACT_STAMPS, ids=np.unique(stamp_ids))
    tx.cache.clear()


def get_tombstone_hashes(tx: Transaction) -> Int64Array:
    return tx.fetch_ints("select hash from tombstone")


def find_tombstoned_documents(tx: Transaction, hashes: Int64Array) -> tuple[set[DocumentRef], set[VersionRef]]:
    """Return the documents and the versions that match the tombstone `hashes` and still hold values.

    Scans the whole table.
    """
    query = f"select database, key, stamp, {_VERSION_FINGERPRINT} from document d where uri <> ''"
    columns = {"database": pa.int16(), "key": pa.int64(), "stamp": pa.int64(), "fingerprint": pa.int64()}
    tables = list(tx.stream_tables(query, columns))  # materialized, since hashing needs the connection

    def find_matches(hashed_column: str, first: str, second: str) -> set[tuple[int, int]]:
        return {
            (row[first], row[second])
            for rows in tables
            for row in rows.filter(
                np.isin(documents.compute_tombstone_hashes(tx, rows[hashed_column].to_numpy()), hashes)
            ).to_pylist()
        }

    return find_matches("key", "database", "key"), find_matches("fingerprint", "key", "stamp")


def add_tombstones(tx: Transaction, hashes: Int64Array) -> None:
    statement = "insert into tombstone select unnest(%(hashes)s::bigint[]), %(revision)s on conflict do nothing"
    tx.execute(statement, hashes=hashes, revision=tx.revision)


def find_failures_containing(tx: Transaction, flow: str, step: str, texts: list[str]) -> list[tuple[int, str]]:
    """Return the id and content of the failed items of `step` whose content contains one of `texts`."""
    return tx.execute(_FAILURES_OF_STEP, flow=flow, step=step, texts=texts).fetchall()


def redact_failures(tx: Transaction, failure_ids: list[int]) -> None:
    statement = f"{_REDACT_FAILURE_COLUMNS} where id = any(%(ids)s)"
    tx.execute(statement, erased=ERASED_PLACEHOLDER, ids=np.array(failure_ids, np.int64))


def redact_jobs(tx: Transaction, keys: Int64Array, uris: Sequence[str], record_values: Sequence[Sequence[str]]) -> None:
    """Redact failed items that have one of `keys` or quote the records, and `uris` in job options."""
    search_terms = [list(map(jobs.escape_for_postgres, terms)) for terms in (*record_values, *([uri] for uri in uris))]
    tx.execute(_REDACT_FAILURES, erased=ERASED_PLACEHOLDER, keys=keys, records=orjson.dumps(search_terms).decode())
    for uri in uris:
        for quote in ('"', "'"):
            parameters = {
                "uri": quote + orjson.dumps(uri).decode()[1:-1] + quote,
                "erased": quote + ERASED_PLACEHOLDER + quote,
            }
            for table, column in (("job", "steps"), ("job", "request"), ("mastering", "match_step")):
                tx.execute(
                    f"""update {table} set {column} = replace({column}::text, %(uri)s, %(erased)s)::json
                    where strpos({column}::text, %(uri)s) > 0""",
                    **parameters,
                )


def redact_pins(tx: Transaction, decision_ids: list[int]) -> None:
    query = """update decision set value = null, lifted_in = revision, undone_in = revision
        where id = any(%(ids)s)"""
    tx.execute(query, ids=np.array(decision_ids, np.int64))


def rewrite_entity_version(
    tx: Transaction, entity_id: int, revision: int, keys: list[int], stamp_ids: list[int], golden: str | None
) -> None:
    query = """update entity set keys = %(keys)s::bigint[], stamps = %(stamps)s::bigint[],
        golden = %(golden)s, archived = archived and cardinality(%(keys)s::bigint[]) > 1
        where id = %(id)s and revision = %(revision)s"""
    tx.execute(query, id=entity_id, revision=revision, keys=keys, stamps=stamp_ids, golden=golden)


def vacuum_tables(connection: psycopg.Connection) -> None:
    """Vacuum the tables to free the space of replaced rows. `connection` must not be in a transaction."""
    connection.autocommit = True
    connection.execute(
        "vacuum (skip_locked) document, entity, member, failed_item, decision, stamp, mastering_blob, "
        "document_part, export, export_part, stated_provenance, job, mastering, match_bucket, word_bucket, "
        "household_member"
    )
