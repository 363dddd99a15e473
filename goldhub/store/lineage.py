"""Lineage plans and their events, from the hub and from external systems."""

from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

import orjson
import pyarrow as pa
from psycopg.types.json import Json

from goldhub.store.database import Transaction

Row = dict[str, Any]

_ADD_SOURCES = """
insert into lineage_source
select number, position, dataset from plan, unnest(%(sources)s::text[]) with ordinality s (dataset, position)
"""
_ADD_PLAN = f"""
with plan as (
    insert into lineage_plan
        (id, discriminator, name, system, operation, target, append, model, outline, received)
    values (%(id)s, %(discriminator)s, %(name)s, %(system)s, %(operation)s, %(target)s, %(append)s,
            %(model)s, %(outline)s, %(received)s)
    on conflict (id) do nothing returning number
) {_ADD_SOURCES}
"""
_REWRITE_PLAN = f"""
with plan as (
    update lineage_plan set id = %(id)s, target = %(target)s, model = %(model)s, outline = %(outline)s
    where number = %(number)s returning number
) {_ADD_SOURCES}
"""

_WRITERS = """
select number, id, name, system, operation, target, append,
       array(select dataset from lineage_source where plan = number order by position) as sources,
       case when %(outlines)s then outline::text end as outline_text
from lineage_plan where target = any(%(datasets)s) order by number
"""

# latest_writer_models: the last plan that each writer ran on each dataset, oldest first.
_LATEST_WRITER_MODELS = """
select target, model from (
    select distinct on (target, name) target, model, last_run
    from lineage_plan,
        lateral (select max(timestamp) as last_run from lineage_event where plan = number and not failed) event
    where target = any(%(datasets)s) and last_run is not null order by target, name, last_run desc
) writer order by last_run
"""

# `name` is a job id, a run id, a plan name, or a flow name (the part of a plan name before a dot).
_JOB_EVENTS = """
select plan, timestamp from lineage_event
where run_id = any(array(select id from lineage_run where job_id = %(name)s) || %(run_id)s::uuid)
union
select plan, (select max(timestamp) from lineage_event where plan = number and not failed)
from (select number, number as plan from lineage_plan
      where name = %(name)s or starts_with(name, %(name)s || '.') or id = %(run_id)s) named
"""


def find_plan(transaction: Transaction, plan_id: UUID) -> Row | None:
    query = "select number, discriminator from lineage_plan where id = %(id)s"
    return next(iter(transaction.fetch_rows(query, id=plan_id)), None)


def add_plan(transaction: Transaction, outline: Row, **columns: Any) -> None:
    """Insert a plan, unless one with the same id exists."""
    transaction.execute(_ADD_PLAN, outline=Json(outline), **columns)


def list_internal_targets(transaction: Transaction) -> list[str]:
    query = """select distinct target from lineage_plan where exists (
        select from lineage_event join lineage_run run on run.id = run_id where plan = number)"""
    return [row[0] for row in transaction.execute(query)]


def find_plans_by_dataset_prefix(transaction: Transaction, prefixes: Collection[str]) -> list[Row]:
    """Return the plans that read or write a dataset whose key starts with one of `prefixes`."""
    query = """select number, id, model from lineage_plan where target ^@ any(%(prefixes)s)
        or number in (select plan from lineage_source where dataset ^@ any(%(prefixes)s)) order by number"""
    return transaction.fetch_rows(query, prefixes=list(prefixes))


def rewrite_plan(
    transaction: Transaction, plan_number: int, plan_id: UUID, target: str, model: str, outline: Row
) -> None:
    transaction.execute("delete from lineage_source where plan = %(number)s", number=plan_number)
    parameters = {"number": plan_number, "id": plan_id, "target": target, "model": model}
    transaction.execute(_REWRITE_PLAN, outline=Json(outline), sources=list(outline["reads"]), **parameters)


def get_plan_texts(transaction: Transaction, plan_id: UUID) -> Row | None:
    query = "select number, model, received from lineage_plan where id = %(id)s"
    return next(iter(transaction.fetch_rows(query, id=plan_id)), None)


def list_plan_ids(transaction: Transaction, offset: int, limit: int | None) -> list[UUID]:
    query = "select id from lineage_plan order by number offset %(offset)s limit %(limit)s"
    return [row[0] for row in transaction.execute(query, offset=offset, limit=limit)]


def add_event(
    transaction: Transaction,
    plan_number: int,
    timestamp: int,
    *,
    failed: bool,
    replaces: bool = False,
    run_id: UUID | None = None,
    received: str | None = None,
) -> None:
    transaction.execute(
        """insert into lineage_event (plan, timestamp, failed, replaces, run_id, received)
        values (%(plan)s, %(timestamp)s, %(failed)s, %(replaces)s, %(run_id)s, %(received)s)
        on conflict do nothing""",
        plan=plan_number,
        timestamp=timestamp,
        failed=failed,
        replaces=replaces,
        run_id=run_id,
        received=received,
    )


def list_plan_events(transaction: Transaction, plan_number: int, offset: int, limit: int | None) -> list[Row]:
    """Return a page of the plan's events. Each has `received` if external, or else the columns of the hub's run."""
    return transaction.fetch_rows(
        """select received, run.* from lineage_event left join lineage_run run on run.id = run_id
        where plan = %(plan)s order by timestamp offset %(offset)s limit %(limit)s""",
        plan=plan_number,
        offset=offset,
        limit=limit,
    )


def lock_external_run_state(transaction: Transaction, run_id: UUID) -> Row | None:
    """Return the accumulated state of an external run, and lock the run until the transaction ends."""
    transaction.acquire_lock(f"lineage of {run_id}")
    return transaction.fetch_value("select state from lineage_heard where run_id = %(id)s", id=run_id)


def replace_external_run_state(transaction: Transaction, run_id: UUID, state: Row) -> None:
    """Replace the state of an external run, and delete the events derived from its previous state."""
    transaction.execute(
        """with dropped as (delete from lineage_event where run_id = %(id)s)
        insert into lineage_heard values (%(id)s, %(state)s)
        on conflict (run_id) do update set state = excluded.state""",
        id=run_id,
        state=Json(state),
    )


def list_datasets(transaction: Transaction) -> list[str]:
    query = "select target from lineage_plan union select dataset from lineage_source"
    return [row[0] for row in transaction.execute(query)]


def find_writer_plans(transaction: Transaction, datasets: Collection[str], include_outlines: bool) -> list[Row]:
    return transaction.fetch_rows(_WRITERS, datasets=list(datasets), outlines=include_outlines)


def get_written_column_types(transaction: Transaction, datasets: Collection[str]) -> dict[tuple[str, str], str]:
    """Return the type that the latest writer gave each column of `datasets`, by (dataset key, column name)."""
    rows = transaction.execute(_LATEST_WRITER_MODELS, datasets=list(datasets))
    return {
        (dataset, column["name"]): column["type"]
        for dataset, model in rows
        for column in orjson.loads(model)["columns"]
        if column["type"]
    }


def list_downstream_datasets(transaction: Transaction, datasets: Collection[str]) -> list[str]:
    query = """select distinct target from lineage_source join lineage_plan on number = plan
        where dataset = any(%(datasets)s)"""
    return [row[0] for row in transaction.execute(query, datasets=list(datasets))]


def list_plan_targets(transaction: Transaction, plan_numbers: Collection[int]) -> list[str]:
    query = "select distinct target from lineage_plan where number = any(%(plans)s)"
    return [row[0] for row in transaction.execute(query, plans=list(plan_numbers))]


def read_successful_events(transaction: Transaction, plan_numbers: Sequence[int]) -> pa.Table:
    return transaction.fetch_table(
        "select plan, timestamp, replaces from lineage_event where plan = any(%(plans)s) and not failed",
        {"plan": pa.int64(), "timestamp": pa.int64(), "replaces": pa.bool_()},
        plans=list(plan_numbers),
    )


def list_job_events(transaction: Transaction, name: str, run_id: UUID | None) -> list[tuple[int, int]]:
    """Return (plan, timestamp) for each event of a run, or for the latest success of each plan of the job `name`."""
    rows = transaction.execute(_JOB_EVENTS, name=name, run_id=run_id)
    return [(plan_number, timestamp) for plan_number, timestamp in rows if timestamp is not None]


def get_latest_plan_models(transaction: Transaction, name: str) -> list[str]:
    """Return the serialized plans of the latest successful run of the hub step `name`."""
    query = """select model from lineage_plan join lineage_event on plan = number
        where name = %(name)s and run_id is not null and lineage_event.received is null and not failed
        order by rank() over (order by timestamp desc) fetch first 1 row with ties"""
    return sorted(row[0] for row in transaction.execute(query, name=name))


def list_job_revisions(transaction: Transaction, job_id: str) -> list[int]:
    return [row[0] for row in transaction.execute("select id from revision where job_id = %(id)s", id=job_id)]


def list_changed_entity_types(transaction: Transaction, revisions: list[int]) -> list[str]:
    """Return the entity types whose entities or decisions `revisions` changed."""
    query = """select type from entity where revision = any(%(revisions)s::bigint[])
        union select type from decision where array[revision, lifted_in, undone_in] && %(revisions)s::bigint[]
        order by type"""
    return [row[0] for row in transaction.execute(query, revisions=revisions)]


def get_latest_output_columns(transaction: Transaction, name: str, target: str) -> list[str]:
    """Return the columns that the newest plan called `name` writes to `target`."""
    query = """select outline from lineage_plan where target = %(target)s and name = %(name)s
        order by number desc limit 1"""
    outline = transaction.fetch_value(query, name=name, target=target)
    return outline["writes"] if outline else []
