"""Roll back a job by running a new job. Changes made by later jobs are preserved."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import Conflict
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.rollback import TypeRollback
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.step import Step
from goldhub.store import document_reads, documents, entity_versions, jobs, mastering, rollback
from goldhub.store.database import Transaction
from goldhub.store.documents import WriteCounts

_RESTORE_BATCH_SIZE = 50_000


def build_rollback_step(job_id: str) -> Step:
    return Step(rollback.ROLLBACK_FLOW_NAME, "1", "rollback", "rollback", "rollback", {"job": job_id}, "rollback")


def check_can_roll_back(tx: Transaction, job_id: str) -> None:
    job = jobs.get_job(tx, job_id)
    if job.ended is None:
        raise Conflict(f"Job {job_id} is still running. Cancel it first.")
    if (pruning_horizon := entity_versions.get_prune_horizon(tx)) and job.started < pruning_horizon:
        raise Conflict(f"Job {job_id} cannot be rolled back: what stood before it has been pruned.")


def run(context: StepRun) -> None:
    job_id = context.step.options["job"]

    def roll_back(tx: Transaction) -> StepOutcome:
        check_can_roll_back(tx, job_id)
        sessions = [EntityTypeSession.open_for_update(tx, name) for name in mastering.list_mastered_types(tx)]
        rollbacks = rollback.list_rollbacks(tx, job_id)
        effects = rollback.get_job_effects(tx, job_id, rollbacks)
        undoable = effects.documents.filter(pc.field("undoable"))
        write_counts = WriteCounts()
        for start in range(0, len(undoable), _RESTORE_BATCH_SIZE):
            write_counts += _restore_documents(tx, undoable.slice(start, _RESTORE_BATCH_SIZE))
            context.report_progress("Restoring", min(start + _RESTORE_BATCH_SIZE, len(undoable)), len(undoable))
        notes, has_effect = [], bool(len(undoable))
        for session in sessions:
            type_rollback = TypeRollback(session, job_id, set(rollbacks.values()), effects.first_write_time)
            has_records = session.state.database in undoable["database"].unique().to_pylist()
            has_effect |= type_rollback.restore_entities(has_records, context.report_progress)
            notes += type_rollback.notes
        retained_count = len(effects.documents) - len(undoable)
        if earlier_rollback_ids := [rollback_id for rollback_id, target in rollbacks.items() if target == job_id]:
            notes.append(f"Job {earlier_rollback_ids[-1]} has already rolled back this job.")
        elif retained_count:
            notes.insert(0, f"{retained_count:,} documents were changed again by later jobs, and stay.")
        elif not has_effect:
            notes = _explain_no_effect(tx, job_id, notes)
        context.report.messages[:] = notes
        context.report.summary |= {
            "restored": write_counts.new + write_counts.changed,
            "removed": write_counts.deleted,
            "kept": retained_count,
        }
        return StepOutcome(undoable["key"].to_numpy())

    context.writer.commit_now(roll_back)


def _explain_no_effect(tx: Transaction, job_id: str, notes: list[str]) -> list[str]:
    """Return the messages for a job that has nothing to undo. Raise Conflict if it did change entities."""
    if not rollback.has_written_entities(tx, job_id):
        return notes or [f"Nothing was rolled back, because job {job_id} changed no document, rule or entity."]
    reason = " ".join(notes) or (
        "It changed no document, and the hub holds no earlier rules for it. Roll back the job that loaded its "
        "records, or restore the project files and run the flow."
    )
    raise Conflict(f"Job {job_id} cannot be rolled back. {reason}")


def _restore_documents(tx: Transaction, affected: pa.Table) -> WriteCounts:
    added, replaced = affected.filter(pc.field("earlier").is_null()), affected.drop_null()
    deleted_count = sum(
        documents.delete_documents(tx, database, added.filter(pc.field("database") == int(database))["key"].to_numpy())
        for database in Database
    )
    previous_rows = document_reads.read_versions(tx, replaced["key"].to_numpy(), replaced["earlier"].to_numpy())
    stamps = {
        name: replace(stamp, origin=stamp.written.revision, restores=stamp.restores or name)
        for name, stamp in previous_rows.stamps.items()
        if stamp.written
    }
    return WriteCounts(deleted=deleted_count) + documents.write_documents(tx, Chunk(previous_rows.rows, stamps))
