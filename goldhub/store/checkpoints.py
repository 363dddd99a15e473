"""The checkpoints and batches of an earlier attempt at a step, from which the step resumes."""

from datetime import datetime

import numpy as np

from goldhub.model.identifiers import Int64Array
from goldhub.model.step import Step
from goldhub.store.database import Transaction
from goldhub.store.tables.operations import Checkpoint

_STEP_CONDITION = "job_id = %(job)s and step_number = %(step)s"
_CHANGED = """
select d.key from revision r join stamp s on s.revision = r.id join document d on d.stamp = s.id
where r.at > %(since)s and s.database = %(database)s
  and (r.flow, r.step_id) is distinct from (%(flow)s, %(step_id)s)
"""


def get_checkpoint(tx: Transaction, job_id: str, step_number: str) -> Checkpoint | None:
    return tx.session.get(Checkpoint, (job_id, step_number))


def delete_step_progress(tx: Transaction, job_id: str, step_number: str) -> None:
    for table in ("failed_item", "batch", "checkpoint"):
        tx.execute(f"delete from {table} where {_STEP_CONDITION}", job=job_id, step=step_number)


def delete_batches_from(tx: Transaction, job_id: str, step_number: str, position: int) -> None:
    """Delete the step's batches from `position` on, with their failed items."""
    tx.execute(
        f"""with gone as (delete from batch where {_STEP_CONDITION} and position >= %(position)s returning id)
        delete from failed_item where {_STEP_CONDITION} and batch_id in (select id from gone)""",
        job=job_id,
        step=step_number,
        position=position,
    )


def drop_failures(tx: Transaction, job_id: str, step_number: str) -> tuple[Int64Array, int, int]:
    """Remove the failed items from their batches.

    Return the remaining item keys, the remaining batch count and the next position.
    """
    parameters = {"job": job_id, "step": step_number}
    failed_keys = tx.fetch_ints(
        f"select key from failed_item where {_STEP_CONDITION} and key is not null", **parameters
    )
    tx.execute(f"delete from failed_item where {_STEP_CONDITION}", **parameters)
    tx.execute(f"delete from batch where {_STEP_CONDITION} and status = 'failed'", **parameters)
    partial_batches = tx.execute(
        f"select id, keys from batch where {_STEP_CONDITION} and status <> 'finished'", **parameters
    )
    failed_key_set = set(failed_keys.tolist())
    tx.driver_connection.cursor().executemany(
        "update batch set keys = %s, status = 'finished' where id = %s",
        [
            (
                np.array(
                    [key for key in np.frombuffer(packed_keys, "<i8").tolist() if key not in failed_key_set], "<i8"
                ).tobytes(),
                batch_id,
            )
            for batch_id, packed_keys in partial_batches.fetchall()
        ],
    )
    remaining_batches = tx.execute(f"select position, keys from batch where {_STEP_CONDITION}", **parameters).fetchall()
    next_position = max((position + len(packed_keys) // 8 for position, packed_keys in remaining_batches), default=0)
    return (
        np.frombuffer(b"".join(packed_keys for _, packed_keys in remaining_batches), "<i8"),
        len(remaining_batches),
        next_position,
    )


def get_externally_changed_keys(tx: Transaction, step: Step, since: datetime) -> Int64Array:
    """Return the keys of the documents in the source database of `step` that another writer changed after `since`."""
    parameters = {"database": int(step.source_database), "flow": step.flow_name, "step_id": step.step_id}
    return tx.fetch_ints(_CHANGED, since=since, **parameters)


def get_committed_counts(tx: Transaction, job_id: str, step_number: str) -> dict[str, int]:
    """Return the counts of a step response, computed from the committed batches."""
    query = f"""
    select items as "totalEvents", items - failed as "successfulEvents", failed as "failedEvents",
           good as "successfulBatches", batches - good as "failedBatches"
    from (select coalesce(sum(length(keys) / 8), 0) as items, count(*) as batches,
                 count(*) filter (where status = 'finished') as good from batch where {_STEP_CONDITION}) b,
         (select count(distinct key) as failed from failed_item where {_STEP_CONDITION}) f"""
    return tx.fetch_rows(query, job=job_id, step=step_number)[0]
