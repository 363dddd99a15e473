"""Storing jobs, their batches and their failed items."""

import socket
from collections.abc import Sequence
from datetime import datetime
from uuid import NAMESPACE_URL, uuid5

import numpy as np
import pyarrow as pa
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import any_, col, literal, select

from goldhub.common.errors import Conflict, NotFound
from goldhub.model.document import Failure
from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction
from goldhub.store.predicates import build_nul_safe_json
from goldhub.store.tables import TEXT_ARRAY
from goldhub.store.tables.jobs import Job, StepState
from goldhub.store.tables.operations import Checkpoint

_COPY_FAILED = "copy failed_item (job_id, step_number, batch_id, key, item, kind, message, content, stack) from stdin"
_PROCESSED = f"""
select b.keys from batch b join job j on j.id = b.job_id
where j.flow = %(flow)s and b.status = 'finished'
  and {build_nul_safe_json("j.steps")} -> b.step_number ->> 'stepId' = %(step_id)s
"""


def create_job(tx: Transaction, job: Job) -> None:
    statement = insert(Job).values(job.model_dump()).on_conflict_do_nothing().returning(col(Job.id))
    if not tx.session.exec(statement).first():
        raise Conflict(f'There is already a job "{job.id}". Choose another job id, or give none.')


def find_job(tx: Transaction, job_id: str) -> Job | None:
    return tx.session.get(Job, job_id)


def get_job(tx: Transaction, job_id: str) -> Job:
    if job := find_job(tx, job_id):
        return job
    raise NotFound(f'There is no job "{job_id}". See `goldhub jobs`.')


def get_jobs(tx: Transaction, job_ids: Sequence[str]) -> Sequence[Job]:
    """Return the jobs with `job_ids`, newest first."""
    # IN accepts at most 65,535 parameters
    query = select(Job).where(col(Job.id) == any_(literal(list(job_ids), TEXT_ARRAY)))
    return tx.session.exec(query.order_by(col(Job.started).desc(), Job.id)).all()


def save_row(tx: Transaction, row: Job | StepState | Checkpoint) -> None:
    tx.session.merge(row)


def get_step_state(tx: Transaction, flow: str, step_id: str) -> StepState | None:
    return tx.session.get(StepState, (flow, step_id))


def get_processed_keys(tx: Transaction, flow: str, step_id: str) -> Int64Array:
    """Return the item keys of this step's finished batches, across all jobs."""
    rows = tx.execute(_PROCESSED, flow=flow, step_id=step_id)
    return np.frombuffer(b"".join(keys for (keys,) in rows), "<i8")


def make_batch_id(job_id: str, step_number: str, position: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"{job_id}/{step_number}/{position}"))


def find_job_id_by_batch(tx: Transaction, batch_id: str) -> str | None:
    return tx.fetch_value("select job_id from batch where id = %(id)s", id=batch_id)


def get_next_position(tx: Transaction, job_id: str, step_number: str) -> int:
    query = """select max(position + length(keys) / 8) from batch
        where (job_id, step_number) = (%(job)s, %(step)s)"""
    return tx.fetch_value(query, job=job_id, step=step_number) or 0


def get_last_failure_id(tx: Transaction) -> int:
    return tx.fetch_value("select max(id) from failed_item") or 0


def add_batches(
    tx: Transaction,
    job_id: str,
    step_number: str,
    position: int,
    item_keys: Int64Array,
    batch_size: int,
    failures: Sequence[Failure],
    time_range: tuple[datetime, datetime],
    batch_output: str = "always",
) -> None:
    """Record `item_keys`, which begin at `position` in the step, in batches of `batch_size`."""
    starts = np.arange(0, len(item_keys), batch_size)
    batch_ids = [make_batch_id(job_id, step_number, position + start) for start in starts.tolist()]
    failure_counts = np.bincount(
        np.unique([failure.position for failure in failures]).astype(int) // batch_size, minlength=len(starts)
    )
    all_failed = failure_counts == np.minimum(batch_size, len(item_keys) - starts)
    status = np.where(failure_counts == 0, "finished", np.where(all_failed, "failed", "finished_with_errors"))
    packed_keys = item_keys.astype("<i8").tobytes()
    shared_columns = {
        "job_id": job_id,
        "step_number": step_number,
        "started": pa.scalar(time_range[0], pa.timestamp("us", "UTC")),
        "ended": pa.scalar(time_range[1], pa.timestamp("us", "UTC")),
        "host": socket.gethostname(),
        "revision": pa.scalar(tx.revision if tx.has_written else None, pa.int64()),
    }
    batch_columns = {
        "id": pa.array(batch_ids, pa.string()),
        "position": starts + position,
        "status": pa.array(status.tolist(), pa.string()),
        "keys": pa.array([packed_keys[8 * start : 8 * (start + batch_size)] for start in starts.tolist()], pa.binary()),
        "hidden": (batch_output == "never") | ((batch_output == "onFailure") & (failure_counts == 0)),
    }
    tx.copy_rows(
        "batch",
        pa.table(batch_columns | {name: pa.repeat(value, len(batch_ids)) for name, value in shared_columns.items()}),
    )
    item_refs = [(batch_ids[failure.position // batch_size], int(item_keys[failure.position])) for failure in failures]
    add_failures(tx, job_id, step_number, failures, item_refs)


def add_failures(
    tx: Transaction,
    job_id: str,
    step_number: str,
    failures: Sequence[Failure],
    item_refs: Sequence[tuple[str | None, int | None]],
) -> None:
    """Insert `failures`; `item_refs` holds the (batch id, key) of each."""
    if not failures:
        return
    with tx.driver_connection.cursor().copy(_COPY_FAILED) as copy:
        for failure, item_ref in zip(failures, item_refs, strict=True):
            texts = (failure.item, failure.kind, failure.message, failure.content, failure.stack)
            copy.write_row((job_id, step_number, *item_ref, *map(escape_for_postgres, texts)))


def escape_for_postgres(text: str | None) -> str | None:
    """Return `text` with NUL and lone surrogates, which PostgreSQL rejects, replaced by escape sequences."""
    return text and text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def count_failures_by_type(tx: Transaction, job_id: str, step_number: str) -> dict[str, int]:
    """Return the failed item count by exception type, the only failure detail that may be reported outside the hub."""
    query = """select kind, count(*) from failed_item where job_id = %(job)s and step_number = %(step)s
        group by kind order by 2 desc, 1"""
    return dict(tx.execute(query, job=job_id, step=step_number).fetchall())
