"""Document provenance, and which staged documents have reached the final database. Nearly all of it is derived."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson
import pyarrow as pa

from goldhub.model.database import Database
from goldhub.model.identifiers import Int64Array
from goldhub.store.database import ERASURE_LOCK, Transaction
from goldhub.store.predicates import QueryParameters, build_nul_safe_json, build_readable_condition

_UPSERT_DECLARED = """
insert into stated_provenance (key, database, flow, step, stated)
select key, database, %(flow)s, %(step)s, stated
from unnest(%(keys)s::bigint[], %(databases)s::smallint[], %(stated)s::text[]) given (key, database, stated)
where exists (
    select from document d where d.key = given.key and d.database = given.database and d.retired_in is null)
on conflict (key, database, flow, step) do update set stated = excluded.stated
"""

_STEP_RUN = f"""
select j.steps, entry.key from job j, json_each({build_nul_safe_json("j.steps")}) entry
where j.flow = %(flow)s and entry.value ->> 'name' = %(step)s and (%(job)s::text is null or j.id = %(job)s)
order by j.started desc limit 1
"""

# A copy restored by a rollback is identified with its original.
_ORIGINAL_STAMP_ID = f"coalesce(({build_nul_safe_json('s.shared')} ->> 'restores')::bigint, s.id)"
# `used` holds each version that a live final document was made from, directly or not.
_STAGED = f"""
with recursive used (key, stamp) as (
    select coalesce(d.parent_key, d.key), s.parent from document d join stamp s on s.id = d.stamp
    where d.database = {Database.FINAL:d} and d.retired_in is null and s.parent is not null
  union
    select coalesce(d.parent_key, d.key), s.parent
    from used u join stamp s on s.id = u.stamp and s.parent is not null
    join document d on d.key = u.key and d.stamp + 0 = u.stamp
), staged as (
    select d.uri, s.source, r.at as loaded, r."user", r.job_id as job, u.key is not null as harmonized
    from document d join stamp s on s.id = d.stamp join revision r on r.id = s.revision
    left join (select distinct key, {_ORIGINAL_STAMP_ID} as first from used join stamp s on s.id = used.stamp) u
      on (u.key, u.first) = (d.key, {_ORIGINAL_STAMP_ID})
    where d.database = {Database.STAGING:d} and d.retired_in is null
      and (r.job_id is not null or r.step is distinct from 'deploy')
      and (%(collection)s::text is null or s.collections @> array[%(collection)s::text]) and {{readable}}
)
"""
_LOADS = """
select source, max(loaded) as loaded, "user", job, count(*) as documents,
       count(*) filter (where harmonized) as harmonized
from staged group by source, "user", job order by 2, 1
"""
_DOCUMENTS = 'select * from staged where not (%(pending)s and harmonized) order by uri collate "C"'
_DOCUMENT_COLUMNS = {
    "uri": pa.string(),
    "source": pa.string(),
    "loaded": pa.timestamp("us", "UTC"),
    "user": pa.string(),
    "job": pa.string(),
    "harmonized": pa.bool_(),
}


def save_declared_provenance(
    tx: Transaction, flow: str, step: str, declarations: Mapping[tuple[Database, int], str]
) -> None:
    """Store the provenance that a step's code declared for its documents, unless they have been erased."""
    tx.acquire_lock(ERASURE_LOCK, shared=True)
    databases, keys = [int(database) for database, _ in declarations], [key for _, key in declarations]
    tx.execute(
        _UPSERT_DECLARED, flow=flow, step=step, keys=keys, databases=databases, stated=list(declarations.values())
    )


def get_declared_provenance(tx: Transaction, database: Database, key: int, flow: str, step: str) -> Any:
    query = """select stated from stated_provenance
        where (key, database, flow, step) = (%(key)s, %(database)s, %(flow)s, %(step)s)"""
    text = tx.fetch_value(query, key=key, database=int(database), flow=flow, step=step)
    return text and orjson.loads(text)


def erase_declared_provenance(tx: Transaction, keys: Int64Array) -> None:
    tx.execute("delete from stated_provenance where key = any(%(keys)s)", keys=keys)


def find_step_definition(tx: Transaction, flow: str, step: str, job_id: str | None = None) -> dict[str, Any] | None:
    """Return the definition and options of `step` as run by `job_id`, or by the flow's latest job if that is None."""
    rows = tx.execute(_STEP_RUN, flow=flow, step=step, job=job_id)
    return next((steps[step_number] for steps, step_number in rows), None)


def get_job_flow(tx: Transaction, job_id: str) -> str | None:
    return tx.fetch_value("select flow from job where id = %(id)s", id=job_id)


def list_loads(tx: Transaction, collection: str | None) -> list[dict[str, Any]]:
    parameters = QueryParameters()
    query = _STAGED.format(readable=build_readable_condition(tx.access, parameters)) + _LOADS
    return tx.fetch_rows(query, collection=collection, **parameters)


def iter_staged_documents(tx: Transaction, collection: str | None, pending_only: bool) -> Iterator[dict[str, Any]]:
    parameters = QueryParameters()
    query = _STAGED.format(readable=build_readable_condition(tx.access, parameters)) + _DOCUMENTS
    for rows in tx.stream_tables(query, _DOCUMENT_COLUMNS, collection=collection, pending=pending_only, **parameters):
        yield from rows.to_pylist()
