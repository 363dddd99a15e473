"""Labels in a hub. A label is a decision about two records, and every lasting decision about a match is a label."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np
import orjson

from goldhub.mastering.constraints import build_constraints
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.clustering import find_connected_components
from goldhub.matching.labels.label_sets import AuditLabels, KeyedLabels, Labels
from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.store import decisions, document_reads
from goldhub.store.decisions import DecisionRecord

_MAX_PAIRS_PER_DECISION = 10
_MAX_DECISION_COUNT = 5000  # the newest ones


def is_label(decision: DecisionRecord) -> bool:
    return decision.kind in ("together", "apart") and decision.lasting and decision.lifted_in is None


def _iter_decided_pairs(decision: DecisionRecord) -> Iterator[tuple[int, int]]:
    if decision.kind == "together":
        return combinations(decision.keys, 2)
    sides = zip(decision.keys, decision.parts, strict=True)
    return (
        (left, right) for (left, left_side), (right, right_side) in combinations(sides, 2) if left_side != right_side
    )


def _build_labels(
    selected: Sequence[DecisionRecord], keys: Int64Array, groups: Int64Array
) -> tuple[Labels, Int64Array]:
    """Return the labels of the `selected` decisions that the must-link `groups` agree with, and each one's decision."""
    pairs = [list(islice(_iter_decided_pairs(decision), _MAX_PAIRS_PER_DECISION)) for decision in selected]
    pair_counts = np.array(list(map(len, pairs)), np.int64)
    indexes = np.repeat(np.arange(len(selected)), pair_counts)
    pair_keys = np.array([pair for decision_pairs in pairs for pair in decision_pairs], np.int64)
    rows = find_key_indices(pair_keys.ravel(), keys).reshape(-1, 2)
    is_match = np.array([decision.kind == "together" for decision in selected], bool)[indexes]
    is_kept = (rows >= 0).all(axis=1)
    is_kept[is_kept] = np.equal(*groups[rows[is_kept]].T) == is_match[is_kept]
    return Labels(rows, is_match, 1 / pair_counts[indexes]).take(is_kept), indexes[is_kept]


def build_labels(
    active_decisions: Sequence[DecisionRecord], keys: Int64Array, audit_after_id: int | None = None
) -> tuple[Labels, AuditLabels]:
    """Return the labels that teach, and those of the audit, as indices into `keys`. Decisions are newest first.

    An audit measures one model. Its labels are held out only if their decisions are newer than `audit_after_id`.
    """
    must_link = build_constraints(active_decisions, keys, lasting_only=True).must_link
    groups = find_connected_components(keys, *must_link.T)
    teaching: list[DecisionRecord] = []
    audited: list[DecisionRecord] = []
    for decision in islice(filter(is_label, active_decisions), _MAX_DECISION_COUNT):
        is_audit = decision.value is not None and audit_after_id is not None and decision.id > audit_after_id
        (audited if is_audit else teaching).append(decision)
    audit_labels, audit_indexes = _build_labels(audited, keys, groups)
    was_merged = np.array([audited[index].value == "true" for index in audit_indexes], np.bool_)
    return _build_labels(teaching, keys, groups)[0], AuditLabels(audit_labels, was_merged)


def add_label(session: EntityTypeSession, keys: list[int], is_match: bool, was_merged: bool | None = None) -> int:
    """Record a decision on two record `keys`, and return its id. `was_merged` is given for an audit label."""
    return decisions.add_decision(
        session.tx,
        session.type,
        "together" if is_match else "apart",
        keys,
        parts=[] if is_match else [0, 1],
        value=None if was_merged is None else orjson.dumps(was_merged).decode(),
    )


def import_labels(session: EntityTypeSession, labels: KeyedLabels) -> int:
    """Record those of `labels` that are not already in force, and return their count."""
    keys = np.unique(labels.keys)
    labels.to_rows(np.array(list(document_reads.get_live_stamp_ids(session.tx, session.database, keys)), np.int64))
    verdicts = {
        frozenset(decision.keys): decision.kind == "together"
        for decision in reversed(decisions.find_decisions(session.tx, session.type, keys))
        if is_label(decision)
    }
    new_labels = [
        (pair, is_match)
        for pair, is_match in zip(labels.keys.tolist(), labels.is_match.tolist(), strict=True)
        if verdicts.get(frozenset(pair)) is not is_match
    ]
    for pair, is_match in new_labels:
        add_label(session, pair, is_match)
    return len(new_labels)


def count_new_labels(session: EntityTypeSession) -> int:
    """Return the number of decisions since the last training that would teach the model. An audit's do not count."""
    last_id = (session.state.training or {}).get("lastDecision", 0)
    return sum(
        is_label(decision) and decision.value is None
        for decision in decisions.list_decisions_after(session.tx, session.type, last_id)
    )
