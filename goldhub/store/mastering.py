"""The state of each entity type: its lock, its rules and its trained model."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
from sqlalchemy.dialects.postgresql import insert

from goldhub.model.database import Database
from goldhub.model.identifiers import Int64Array
from goldhub.store.database import MIN_REVISION_TIME, Transaction
from goldhub.store.document_reads import REVISIONS_SINCE
from goldhub.store.tables.mastering import Mastering, MergeRules

_BLOB_PART_BYTES = 64 << 20

_STATE_VERSION = """
select m.xmin::text, exists (
    select from stamp s where s.revision = any(array(select id from revision where at > m.indexed_at))
    and s.database = m.database and (s.entity_type = m.type or m.type = ''))
from mastering m where m.type = %(type)s
"""

# All records of a step get the time of its first write, so that no result depends on batching.
_STEP_TIMES = """
with own as (select id, at, job_id, step_id from revision where id = any(%(revisions)s)),
first as (select job_id, step_id, min(at) as at from revision
          where job_id = any(array(select distinct job_id from own)) group by 1, 2)
select own.id, coalesce(first.at, own.at, clock_timestamp()) from own left join first using (job_id, step_id)
"""


def list_mastered_types(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.execute("select type from mastering order by type")]


def get_state(tx: Transaction, entity_type: str) -> Mastering | None:
    return tx.session.get(Mastering, entity_type)


def get_cached_state(tx: Transaction, entity_type: str) -> tuple[Mastering, bool] | None:
    """Return the read-only state of `entity_type`, and whether its blocking index lacks recently written records.

    Loading the whole row is a large share of the latency of a single match, so it is cached until it changes.
    """
    if not (rows := tx.fetch_prepared(_STATE_VERSION, type=entity_type)):
        return None
    [(row_version, is_index_stale)] = rows

    def load_state() -> Mastering:
        state = tx.session.get_one(Mastering, entity_type)
        tx.session.expunge(state)
        return state

    return tx.store.cache.get_or_load(("state", entity_type), row_version, load_state), is_index_stale


def get_database(tx: Transaction, entity_type: str) -> Database:
    return Database(tx.fetch_value("select database from mastering where type = %(type)s", type=entity_type))


def lock_state(tx: Transaction, entity_type: str, database: Database = Database.FINAL) -> Mastering:
    """Lock `entity_type` and return its state, creating it if absent. Changes to it are saved on commit."""
    tx.acquire_lock(f"mastering {entity_type}")
    # reload: it may predate the lock
    if existing_state := tx.session.get(Mastering, entity_type, populate_existing=True):
        return existing_state
    new_state = Mastering(
        type=entity_type,
        database=int(database),
        match_step={},
        indexed_at=MIN_REVISION_TIME,
        merged_at=MIN_REVISION_TIME,
    )
    tx.session.add(new_state)
    tx.session.flush()
    return new_state


def get_any_member_key(tx: Transaction, entity_type: str) -> Int64Array:
    return tx.fetch_ints("select key from member where type = %(type)s limit 1", type=entity_type)


def get_merge_rules(tx: Transaction, rules_id: str) -> MergeRules:
    return tx.session.get_one(MergeRules, rules_id)


def add_merge_rules(tx: Transaction, rules: MergeRules) -> None:
    tx.session.exec(insert(MergeRules).values(rules.model_dump()).on_conflict_do_nothing())


def read_blob(tx: Transaction, entity_type: str, name: str) -> bytes:
    """Return the blob `name` of `entity_type`, or empty bytes if there is none."""
    query = "select data from mastering_blob where type = %(type)s and name = %(name)s order by part"
    return b"".join(tx.fetch_table(query, {"data": pa.binary()}, type=entity_type, name=name)["data"].to_pylist())


def write_blob(tx: Transaction, entity_type: str, name: str, data: bytes) -> None:
    tx.execute("delete from mastering_blob where type = %(type)s and name = %(name)s", type=entity_type, name=name)
    parts = [data[start : start + _BLOB_PART_BYTES] for start in range(0, len(data), _BLOB_PART_BYTES)]
    part_numbers = np.arange(len(parts), dtype=np.int32)
    key_columns = {"type": [entity_type] * len(parts), "name": [name] * len(parts)}
    tx.copy_rows("mastering_blob", pa.table(key_columns | {"part": part_numbers, "data": parts}))


def delete_other_blobs(tx: Transaction, entity_type: str, retained_names: list[str]) -> None:
    statement = "delete from mastering_blob where type = %(type)s and name <> all(%(names)s::text[])"
    tx.execute(statement, type=entity_type, names=retained_names)


def get_step_start_times(tx: Transaction, revisions: Sequence[int]) -> dict[int, datetime]:
    return dict(tx.execute(_STEP_TIMES, revisions=np.array(revisions, np.int64)).fetchall())


def get_keys_retired_since_merge(tx: Transaction, state: Mastering) -> Int64Array:
    """Return the keys of the members whose documents were replaced or deleted since the last merge."""
    query = f"""select key from member where type = %(type)s and key = any(array(
        select key from document where database = %(database)s
        and retired_in = any(array{REVISIONS_SINCE})))"""
    return tx.fetch_ints(query, type=state.type, database=state.database, since=state.merged_at)


def list_stamp_entity_types(tx: Transaction, stamp_ids: Int64Array) -> list[str]:
    query = "select distinct entity_type from stamp where id = any(%(ids)s) and entity_type is not null"
    return [name for (name,) in tx.execute(query, ids=stamp_ids)]
