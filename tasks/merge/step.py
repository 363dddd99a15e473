"""The merge step, and the `mastering` step, which matches and merges in one transaction."""

import numpy as np

from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.mastering.configuration_history import record_configuration
from goldhub.mastering.custom_actions import run_pending_actions
from goldhub.mastering.entity_changes import EntityChanges, compute_entity_changes
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.incremental_matching import IncrementalMatchPlanner
from goldhub.mastering.load_quality import save_load_quality
from goldhub.mastering.merge_operation import apply_clusters, set_merge_config
from goldhub.mastering.stored_rules import MergeConfig
from goldhub.mastering.training import record_entity_changes
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.match_settings import MatchSettings
from goldhub.model.options.matching import QualityThreshold
from goldhub.store import notifications, references
from goldhub.store.database import Transaction
from goldhub.tasks.custom.mastering_hooks import wrap_with_extensions
from goldhub.tasks.match.quality_gate import check_load
from goldhub.tasks.match.session import build_outcome, open_session, resolve_entity_model
from goldhub.tasks.match.step import match_records

_MAX_NOTE_COUNT = 20


@wrap_with_extensions
def run(context: StepRun) -> None:
    def run_in_transaction(tx: Transaction) -> StepOutcome:
        if context.step.type == "mastering":
            match_records(context, tx)
        return merge_records(context, tx)

    context.writer.commit_now(run_in_transaction)
    entity_type = context.report.lineage.entity_type
    if entity_type is not None and not context.store.is_dry_run:
        run_pending_actions(context.store, entity_type, context.report_progress)


def merge_records(context: StepRun, tx: Transaction) -> StepOutcome:
    entity = resolve_entity_model(context, tx)
    session = open_session(context, tx, entity)
    state = session.state
    if not state.definition:
        # validate the merge rules even with nothing to merge
        MergeConfig.from_step(context.project, context.step, entity, "json")
        context.report.messages.append(f"No match step has found {session.type} records to merge.")
        return StepOutcome(EMPTY_KEYS)
    merge_config = MergeConfig.from_step(context.project, context.step, entity, min(session.rules.stored["formats"]))
    refresh = context.job.full or state.merge_rules != merge_config.stored.id
    pending = context.job.pending_clusters.pop(session.type, None)
    if not pending or pending.state_version != state.version or (refresh and not pending.is_full_run):
        pending = IncrementalMatchPlanner(session, context.report_progress, refresh, retrain=False).compute_clusters()
        pending = check_load(context, entity, pending, _list_quality_thresholds(context, session))
    counts = {}
    if context.step.writes_output:
        if state.merge_rules != merge_config.stored.id:
            record_configuration(session)
        if not set_merge_config(session, merge_config):
            context.report.messages.append(
                "The golden SQL view keeps its old columns, because another view depends on them."
            )
        result = apply_clusters(
            session, pending, refresh=refresh, progress=context.report_progress, map_partitions=context.map
        )
        counts = result.counts
        context.report.messages += result.notes[:_MAX_NOTE_COUNT]
        save_load_quality(session, context.job.id, pending.load_quality or {})
        _report_dangling_references(context, session, result.reference_targets)
        _report_entity_changes(context, session, compute_entity_changes(tx, result.layout))
    review_count = notifications.count_notifications(tx, session.type)
    context.report.summary |= {"records": state.records, "entities": state.entities, "review": review_count, **counts}
    context.report.lineage.entity_type = session.type
    context.report.lineage.written_count = counts.get("written", 0)
    return build_outcome(pending)


def _list_quality_thresholds(context: StepRun, session: EntityTypeSession) -> list[QualityThreshold]:
    """Return the thresholds of the project's match step. The stored ones are older if that step failed."""
    project, stored = context.project, session.rules.stored
    flow_names = set(project.flow_names) & {context.step.flow_name, stored.get("flow", "")}
    steps = [step for name in flow_names for step in project.load_steps(name) if step.type in ("matching", "mastering")]
    options = [step.options for step in steps if step.entity_type in (session.type, None)] or [session.rules.options]
    return [threshold for item in options for threshold in MatchSettings.from_options(item).quality_thresholds]


def _report_dangling_references(context: StepRun, session: EntityTypeSession, targets: Int64Array) -> None:
    if not len(targets):
        return
    dangling_count = int(np.isin(targets, references.find_unresolved_targets(session.tx, np.unique(targets))).sum())
    context.report.summary["danglingReferences"] = dangling_count
    if dangling_count:
        context.report.messages.append(
            f"{dangling_count:,} of {len(targets):,} references name no mastered record. Each resolves when its "
            "target is mastered; `goldhub references` lists them."
        )


def _report_entity_changes(context: StepRun, session: EntityTypeSession, changes: EntityChanges) -> None:
    counts, report = changes.counts, context.report
    report.summary["entityChanges"] = counts
    if context.store.is_dry_run:
        report.summary["examples"] = [vars(example) | {"entityType": session.type} for example in changes.examples]
    if record_entity_changes(session, counts) and session.state.entities > counts["created"]:
        report.messages.append(
            f"With the retrained model and this run's records, {counts['merged']:,} entities were merged into others, "
            f"{counts['split']:,} split and {counts['changed']:,} otherwise changed."
        )
