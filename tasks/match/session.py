"""The entity type that a match or merge step works on."""

import numpy as np

from goldhub.common.errors import ProjectError
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.pending_clusters import PendingClusters
from goldhub.model.entity import Entity
from goldhub.model.identifiers import EMPTY_KEYS
from goldhub.store import mastering
from goldhub.store.database import Transaction
from goldhub.store.selection import DocumentSelection


def resolve_entity_model(context: StepRun, tx: Transaction) -> Entity | None:
    """Return the step's entity model. Older steps name none, so fall back to the type of their input records."""
    step = context.step
    if step.entity_type:
        return context.project.load_entity(step.entity_type)
    if step.type == "merging":
        entity_types = list(context.job.pending_clusters) or mastering.list_mastered_types(tx)
    else:
        partitions = DocumentSelection(step.source_database, step.source_query).list_partitions(tx)
        entity_types = mastering.list_stamp_entity_types(
            tx, np.concatenate([EMPTY_KEYS, *(partition.stamp_ids for partition in partitions)])
        )
    if len(entity_types) > 1:
        raise ProjectError(f"{step.format_location()} needs a targetEntityType: one of {', '.join(entity_types)}.")
    return context.project.load_entity(entity_types[0]) if any(entity_types) else None


def open_session(context: StepRun, tx: Transaction, entity: Entity | None) -> EntityTypeSession:
    step = context.step
    context.report_progress("Waiting for other runs", 0, 1)
    session = EntityTypeSession.open_for_update(tx, entity.title if entity else "", step.source_database)
    context.report_progress("Waiting for other runs", 1, 1)
    if session.database != step.source_database and session.state.records:
        raise ProjectError(
            f"{step.format_location('sourceDatabase')}: {session.type} is mastered in {session.database.label}."
        )
    session.state.database = int(step.source_database)
    return session


def build_outcome(pending: PendingClusters) -> StepOutcome:
    return StepOutcome(EMPTY_KEYS if pending.processed_keys is None else pending.processed_keys)
