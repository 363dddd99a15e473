"""Decide when to train the `auto` model, and store the model with its training metadata."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from goldhub.common.arrays import IntArray
from goldhub.common.progress import ProgressCallback
from goldhub.common.timestamps import format_timestamp
from goldhub.mastering import configuration_history, record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.labels import build_labels, count_new_labels
from goldhub.matching.interface import Matcher, Records
from goldhub.matching.model_format import MODEL_FORMAT
from goldhub.model.auto_settings import AutoSettings
from goldhub.model.document import Chunk
from goldhub.model.fingerprints import compute_digest
from goldhub.store import decisions, mastering

MAX_GROWTH_RATIO, MIN_SHRINK_RATIO, NEW_SOURCE_RATIO = 1.25, 0.5, 0.01  # relative to the training record count
MIN_NEW_LABEL_COUNT, NEW_LABEL_RATIO = 20, 0.25  # relative to the training label count


def _hash_settings(session: EntityTypeSession) -> str:
    return compute_digest(session.rules.options.get("auto"), list(session.rules.leaves.values()))


def get_incompatibility_reason(session: EntityTypeSession) -> str | None:
    """Return why no model exists for the current settings, or None if one does."""
    if not (training := session.state.training):
        return "there was no model"
    if session.has_outdated_model:
        return "the stored one was trained by another release"
    return "its settings or the entity model changed" if training["settings"] != _hash_settings(session) else None


def get_staleness_reason(session: EntityTypeSession, record_count: int, changed: Chunk) -> str | None:
    """Return why the data, now `record_count` records, needs a new model, or None if it does not."""
    training = session.state.training or {}
    trained_count = training["records"]
    if not MIN_SHRINK_RATIO * trained_count < record_count < MAX_GROWTH_RATIO * trained_count:
        return f"it was trained on {trained_count:,} records and there are now {record_count:,}"
    if training["changed"] + len(changed) >= trained_count:
        return "as many records have changed as it was trained on"
    new_source_stamps = [name for name, stamp in changed.stamps.items() if stamp.source not in training["sources"]]
    if np.isin(changed.stamp_ids, new_source_stamps).sum() >= max(NEW_SOURCE_RATIO * trained_count, 2):
        return "there is a new source"
    return None


def get_changed_count(session: EntityTypeSession) -> int:
    """Return how many records have changed since the model was trained."""
    return session.state.training["changed"] if session.state.training else 0


def get_labels_reason(session: EntityTypeSession, *, is_requested: bool) -> str | None:
    """Return why the labels since the last training need a new model, or None if they are too few."""
    label_count = count_new_labels(session)
    threshold = max(MIN_NEW_LABEL_COUNT, NEW_LABEL_RATIO * (session.state.training or {})["labels"])
    return f"there are {label_count:,} new labels" if is_requested or label_count >= threshold else None


def count_changes(session: EntityTypeSession, changed_count: int) -> None:
    if (training := session.state.training) and changed_count:
        session.state.training = training | {"changed": max(training["changed"] + changed_count, 0)}


def retire_model(session: EntityTypeSession) -> None:
    """Set the current model aside, where rolling back the transaction's job finds it."""
    tx, training = session.tx, session.state.training
    if training and not session.has_outdated_model:
        model = mastering.read_blob(tx, session.type, "model")
        mastering.write_blob(tx, session.type, configuration_history.get_model_blob_name(training), model)
    mastering.write_blob(tx, session.type, "model", b"")
    session.state.training = None


def train_model(
    session: EntityTypeSession, rows: Chunk, table: Records, reason: str, progress: ProgressCallback
) -> Matcher:
    """Train a model, and store it in place of the current one."""
    from goldhub.matching import auto
    from goldhub.matching.labels.scoring import apply_labels

    tx, state = session.tx, session.state
    type_decisions = decisions.find_decisions(tx, session.type, None)
    labels, _ = build_labels(type_decisions, table.ids)
    settings = AutoSettings.from_options(session.rules.options.get("auto"))
    matcher = apply_labels(auto.train_matcher(table, settings, progress=progress), table, labels)
    retire_model(session)
    mastering.write_blob(tx, session.type, "model", matcher.to_bytes())
    assert tx.author
    state.training = {
        "time": format_timestamp(datetime.now(UTC)),
        "job": tx.author.job_id,
        "user": tx.author.user,
        "reason": reason,
        "records": len(rows),
        "labels": round(labels.weights.sum()),
        "lastDecision": max((decision.id for decision in type_decisions), default=0),
        "columns": list(map(asdict, matcher.summarize_columns())),
        "sources": sorted({stamp.source for stamp in rows.stamps.values()}, key=str),
        "settings": _hash_settings(session),
        "changed": 0,
        "format": MODEL_FORMAT,
    }
    return matcher


def record_warnings(session: EntityTypeSession, table: Records, cluster: IntArray) -> None:
    """Store, with the metadata of the model just trained, the warnings about its first result."""
    from goldhub.matching.auto import AutoMatcher
    from goldhub.matching.diagnostics import diagnose_result

    matcher, training = session.matcher, session.state.training
    assert training and isinstance(matcher, AutoMatcher)
    warnings = matcher.settings.describe_unknown_sources(list(filter(None, training["sources"])))
    warnings += diagnose_result(table.table, cluster, matcher.summarize_columns())
    session.state.training = training | {"warnings": warnings}


def record_entity_changes(session: EntityTypeSession, counts: dict[str, int]) -> bool:
    """Store `counts` with the training metadata if they are of its model's first merge. Return whether they were."""
    training = session.state.training
    if not training or "entityChanges" in training:
        return False
    session.state.training = training | {"entityChanges": counts}
    return True


def remove_records_from_model(session: EntityTypeSession, rows: Chunk) -> None:
    """Remove what the stored models hold of the erased `rows`."""
    from goldhub.matching.auto import AutoMatcher

    tx, state, history = session.tx, session.state, configuration_history.read_history(session)
    if not len(rows):
        return
    rules_text = orjson.dumps([entry.match_step for entry in history]).decode()
    if any(uri in rules_text for uri in set(rows.rows["uri"].to_pylist())):  # in a source query
        history = []
    configuration_history.write_history(session, history)  # also deletes the models that it does not list

    def remove_from_blob(name: str) -> bool:
        if not (model := mastering.read_blob(tx, session.type, name)):
            return False
        matcher = AutoMatcher.from_bytes(model)
        new_matcher = matcher.remove_term_counts(record_inputs.to_match_records(session, rows, matcher.columns))
        if is_changed := (new_model := new_matcher.to_bytes()) != model:
            mastering.write_blob(tx, session.type, name, new_model)
        return is_changed

    for entry in history:
        if entry.training and entry.training.get("format") == MODEL_FORMAT:
            remove_from_blob(configuration_history.get_model_blob_name(entry.training))
        elif entry.training:
            mastering.write_blob(tx, session.type, configuration_history.get_model_blob_name(entry.training), b"")
    if not state.training or session.has_outdated_model:  # it will never be loaded
        mastering.write_blob(tx, session.type, "model", b"")
    elif remove_from_blob("model"):
        is_merged = state.merged_definition == state.definition
        session.save_match_definition()  # other processes then reload the model
        if is_merged:  # no remaining record's keys or scores depend on what was removed
            state.merged_definition = state.definition


def can_restore_model(training: dict[str, Any] | None) -> bool:
    return not training or training.get("format") == MODEL_FORMAT


def restore_model(session: EntityTypeSession, training: dict[str, Any] | None) -> None:
    """Replace the current model with the retired one that `training` describes, or with none."""
    retire_model(session)
    if training:
        model = mastering.read_blob(session.tx, session.type, configuration_history.get_model_blob_name(training))
        mastering.write_blob(session.tx, session.type, "model", model)
    session.state.training = training
