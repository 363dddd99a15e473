"""The match step: compute clusters, which the job's merge step stores."""

from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.mastering.entity_type_session import build_rule_matcher
from goldhub.mastering.incremental_matching import IncrementalMatchPlanner
from goldhub.mastering.labels import import_labels
from goldhub.mastering.stored_rules import MatchRules, include_archived_collection
from goldhub.matching.labels.label_sets import KeyedLabels
from goldhub.model.options.steps import MatchingStepOptions
from goldhub.store.database import Transaction
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.custom.mastering_hooks import wrap_with_extensions
from goldhub.tasks.match.quality_gate import check_load
from goldhub.tasks.match.session import build_outcome, open_session, resolve_entity_model


@wrap_with_extensions
def run(context: StepRun) -> None:
    context.writer.commit_now(lambda tx: match_records(context, tx))


def match_records(context: StepRun, tx: Transaction) -> StepOutcome:
    step, entity = context.step, resolve_entity_model(context, tx)
    query = include_archived_collection(step.source_query, entity)
    selection = DocumentSelection(step.source_database, query, entity_type=entity.title if entity else None)
    session = open_session(context, tx, entity)
    previous_rules = session.state.match_step
    run_settings = {"definition": context.checkpoint.definition_hash, "limit": step.source_query_limit}
    rules = MatchRules.from_step(step, entity, previous_rules.get("formats", []))
    session = session.with_rules(
        MatchRules(rules.stored | run_settings | {"job": context.job.id if step.constrain_to_job else None})
    )
    is_full_run = (
        context.checkpoint.watermark is None or previous_rules.get("definition") != context.checkpoint.definition_hash
    )
    if not session.rules.settings.auto:
        session = session.with_matcher(build_rule_matcher(session.rules, context.project, context.read_document))
    retrain = step.parse_options(MatchingStepOptions).retrain
    planner = IncrementalMatchPlanner(
        session, context.report_progress, is_full_run, retrain, context.job.row_cache, context.map
    )
    if pairs := step.options.get("labelledPairs"):
        planner.imported_label_count = import_labels(session, KeyedLabels.from_dict(pairs))
    pending = check_load(context, entity, planner.compute_clusters(), session.rules.settings.quality_thresholds)
    matcher = planner.session.matcher
    if not selection.has_documents(tx):
        description = f"no {session.type} record" if session.type else "nothing"
        context.report.messages.append(f"The sourceQuery selects {description} in {session.database.label}.")
    if planner.training_reason:
        context.report.messages.append(f"Trained the model, because {planner.training_reason}.")
        context.report.messages += (session.state.training or {})["warnings"]
    if session.state.training and not session.has_outdated_model:
        context.report.summary["columns"] = session.state.training["columns"]
    context.report.messages += pending.resolution.notes
    context.job.pending_clusters[session.type] = pending
    context.report.summary |= {"matched": len(pending.scope.rows), "trained": bool(planner.training_reason)}
    context.report.lineage.written_count = len(pending.scope.rows)
    context.report.lineage.entity_type = session.type
    context.report.lineage.match_columns = matcher.columns if matcher else []
    return build_outcome(pending)
