"""The documents that a job changed, and the versions to which a rollback returns them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from goldhub.model.identifiers import Int64Array
from goldhub.store import entity_versions
from goldhub.store.database import MIN_REVISION_TIME, Transaction

ROLLBACK_FLOW_NAME = "rollback"

_BIGINT = pa.int64()

# A job's stamps include those that later jobs derived from its documents, and those that a rollback restored.
_STAMPS = """
with recursive own as (
    select s.id from stamp s join revision r on r.id in (s.revision, s.origin) where r.job_id = any(%(jobs)s::text[])
    union select s.id from stamp s join own on s.parent = own.id)
select id from own
"""
_REVISIONS = """
select id from revision where job_id = any(%(jobs)s::text[])
union select revision from stamp where id = any(%(stamps)s) and origin is null
"""
# A rollback of a job whose history is pruned counts as any other write.
_ROLLBACKS = """
select j.id, target.id from job j join job target on target.id = j.steps -> '1' -> 'options' ->> 'job'
where j.flow = %(flow)s and target.started >= %(horizon)s and exists (
    select from revision where job_id = j.id union all select where j.status = 'finished')
order by j.started desc
"""
# A document returns to its last version, or deletion, that no rolled-back job caused.
_AFFECTED = """
with touched as (
    select database, key from document where stamp = any(%(stamps)s)
    union select database, key from document where retired_in = any(%(revisions)s)),
version as (
    select d.database, d.key, d.stamp, d.uri <> '' as has_values,
           d.stamp + 0 = any(%(stamps)s) or d.retired_in + 0 = any(%(revisions)s) as is_own,
           not d.stamp + 0 = any(%(undone_stamps)s) as is_valid,
           not d.retired_in + 0 = any(%(undone_revisions)s) and d.retired_in is not null
               and d.retired_in is distinct from
                   lead(s.revision) over (partition by d.key, d.database order by d.stamp + 0) as is_deleted
    from touched t join document d on (d.key, d.database) = (t.key, t.database) join stamp s on s.id = d.stamp + 0),
latest as (
    select database, key, max(stamp) filter (where is_own) as own,
           coalesce(max(stamp) filter (where is_valid), 0) as valid,
           max(stamp) filter (where is_valid and has_values) as restorable,
           coalesce(max(stamp) filter (where is_deleted), 0) as deleted
    from version group by database, key having max(stamp) = max(stamp) filter (where has_values))
select database::bigint, key, valid <= own and deleted < own,
       case when deleted < valid and restorable = valid then valid end
from latest
"""


@dataclass(frozen=True)
class JobEffects:
    first_write_time: datetime | None  # None: the job wrote nothing
    # database, key; `undoable` unless a later job has changed it; `earlier` is the stamp to restore, if any
    documents: pa.Table


def list_rollbacks(tx: Transaction, undone_job_id: str) -> dict[str, str]:
    """Return the job that each rollback in effect undoes, by the rollback's job id, once `undone_job_id` is undone."""
    horizon = entity_versions.get_prune_horizon(tx) or MIN_REVISION_TIME
    targets: dict[str, str] = {}
    for rollback_id, target_id in tx.execute(_ROLLBACKS, flow=ROLLBACK_FLOW_NAME, horizon=horizon):
        if rollback_id != undone_job_id and rollback_id not in targets.values():
            targets[rollback_id] = target_id
    return targets


def _get_writes(tx: Transaction, job_ids: Collection[str]) -> tuple[Int64Array, Int64Array]:
    """Return the stamps and the revisions of `job_ids`."""
    stamp_ids = tx.fetch_ints(_STAMPS, jobs=list(job_ids))
    return stamp_ids, tx.fetch_ints(_REVISIONS, jobs=list(job_ids), stamps=stamp_ids)


def get_job_effects(tx: Transaction, job_id: str, rollbacks: dict[str, str]) -> JobEffects:
    """Return what undoing `job_id` changes, given the earlier `rollbacks` from `list_rollbacks`."""
    stamp_ids, revisions = _get_writes(tx, [job_id])
    undone_stamp_ids, undone_revisions = _get_writes(tx, [job_id, *rollbacks.values()])
    # What a rollback retired was never a valid version, so that is no deletion to preserve.
    rollback_revisions = tx.fetch_ints(_REVISIONS, jobs=list(rollbacks), stamps=np.empty(0, np.int64))
    documents = tx.fetch_table(
        _AFFECTED,
        {"database": _BIGINT, "key": _BIGINT, "undoable": pa.bool_(), "earlier": _BIGINT},
        stamps=stamp_ids,
        revisions=revisions,
        undone_stamps=undone_stamp_ids,
        undone_revisions=np.union1d(undone_revisions, rollback_revisions),
    )
    return JobEffects(tx.fetch_value("select min(at) from revision where job_id = %(job)s", job=job_id), documents)


def has_written_entities(tx: Transaction, job_id: str) -> bool:
    query = (
        "select exists (select from entity where revision = any(array(select id from revision where job_id = %(job)s)))"
    )
    return tx.fetch_value(query, job=job_id)
