"""Matching single records, stored or not, with the matcher that flows use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from goldhub.common.errors import NotFound
from goldhub.mastering import name_resolution, pending_clusters, record_inputs, unindexed_records
from goldhub.mastering.constraints import build_constraints
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.evidence import explain_with_redaction
from goldhub.mastering.merge_operation import MergeResult, apply_clusters
from goldhub.mastering.stored_rules import MatchRules
from goldhub.matching.interface import Explanation
from goldhub.model.auto_settings import AutoSettings
from goldhub.model.database import Database
from goldhub.model.document import Chunk
from goldhub.model.identifiers import Int64Array
from goldhub.model.step import Step
from goldhub.store import decisions, document_reads, entities, mastering
from goldhub.store.database import MIN_REVISION_TIME, Transaction
from goldhub.store.decisions import DecisionRecord
from goldhub.store.tables.mastering import Mastering

_MAX_EXPLAINED_RECORDS = 20_000


@dataclass(frozen=True)
class Probe:
    row: Chunk  # of one record
    explained_indices: range = range(0)  # indices of the matches to return with an explanation
    excluded_keys: Sequence[int] = ()  # record keys to omit from the matches


@dataclass(frozen=True)
class Match:
    uri: str
    score: float
    label: str
    action: str
    explanation: Explanation | None
    rules: dict[str, list[tuple[str, str]]]  # by ruleset: each rule's type, and what it reads


def create_step_session(tx: Transaction, step: Step, rules: MatchRules) -> EntityTypeSession:
    """Return a session with the stored matcher if it uses `rules`; otherwise with a temporary, unindexed one."""
    entity_type = rules.entity.title if rules.entity else ""
    cached_state = mastering.get_cached_state(tx, entity_type)
    if (
        cached_state
        and cached_state[0].definition
        and (session := EntityTypeSession(tx, *cached_state)).rules.fingerprint == rules.fingerprint
    ):
        return session
    database = int(step.source_database)
    unsaved_state = Mastering(
        type=entity_type, database=database, match_step={}, indexed_at=MIN_REVISION_TIME, merged_at=MIN_REVISION_TIME
    )
    session = EntityTypeSession(tx, unsaved_state, unsaved_rules=rules)
    if not rules.settings.auto:
        return session.with_matcher(session.get_rule_matcher_loader()())
    from goldhub.matching.auto import train_matcher

    table = record_inputs.to_match_records(session, unindexed_records.read_all_records(session), list(rules.leaves))
    return session.with_matcher(train_matcher(table, AutoSettings.from_options(rules.options.get("auto"))))


def find_matches(session: EntityTypeSession, probes: Sequence[Probe]) -> list[list[Match]]:
    """Return each probe's matches, best first, excluding cannot-link records. All `probes` have one format."""
    if not (matcher := session.matcher):
        raise NotFound(f"No match step has run on {session.type} yet.")
    is_indexed, probe_count = session.state.definition and matcher.supports_incremental, len(probes)
    if probe_count > 1 and not is_indexed:  # without an index, a link can depend on the other records present
        return [find_matches(session, [probe])[0] for probe in probes]
    probe_rows = _concatenate_probes(probes)
    candidate_rows = (
        _read_indexed_candidates(session, probe_rows, matcher.columns)
        if is_indexed
        else unindexed_records.read_all_records(session)
    )
    candidate_rows = document_reads.filter_readable(session.tx, candidate_rows)
    formats = {probe_rows.stamps[0].format, *session.rules.stored["formats"]}
    is_eligible = np.isin(
        candidate_rows.stamp_ids,
        [stamp_name for stamp_name, stamp in candidate_rows.stamps.items() if stamp.format in formats],
    )
    # With several probes, one can be a candidate of another, and then appears in a second row.
    rows = Chunk.from_chunks(
        [
            probe_rows,
            candidate_rows.filter(is_eligible & ((probe_count > 1) | (candidate_rows.keys != probe_rows.keys[0]))),
        ]
    )
    if len(rows) == probe_count:
        return [[] for _ in probes]
    table = record_inputs.to_match_records(session, rows, matcher.columns)
    pairs = matcher.find_links(table, np.arange(len(rows)) < probe_count).to_pylist()
    uris, keys = rows.rows["uri"].to_pylist(), table.ids.tolist()
    pairs.sort(key=lambda pair: (-pair["score"], keys[pair["right"]]))
    probe_decisions = decisions.find_decisions(session.tx, session.type, probe_rows.keys) if pairs else []
    rulesets = session.rules.settings.rulesets if any(probe.explained_indices for probe in probes) else ()
    rules = {ruleset.name: [(rule.type, str(rule.targets[0])) for rule in ruleset.rules] for ruleset in rulesets}

    def build_matches(row: int, probe: Probe) -> list[Match]:
        probe_pairs = [pair for pair in pairs if pair["left"] == row and pair["right"] >= probe_count]
        cannot_link_keys = _find_cannot_link_keys(
            probe_decisions, keys[row], [keys[pair["right"]] for pair in probe_pairs]
        )
        excluded_keys = {keys[row], *probe.excluded_keys, *cannot_link_keys}
        return [
            Match(
                uris[pair["right"]],
                pair["score"],
                pair["label"],
                pair["action"],
                explain_with_redaction(session, table, row, pair["right"])
                if match_index in probe.explained_indices
                else None,
                rules if probe.explained_indices else {},
            )
            for match_index, pair in enumerate(pair for pair in probe_pairs if keys[pair["right"]] not in excluded_keys)
        ]

    return [build_matches(row, probe) for row, probe in enumerate(probes)]


def _concatenate_probes(probes: Sequence[Probe]) -> Chunk:
    """Join `probes` into one chunk. Unsaved stamps have no id, so all get ids <= 0, which no stored stamp has."""
    rows = pa.concat_tables(probe.row.rows for probe in probes)
    stamps = {-index: next(iter(probe.row.stamps.values())) for index, probe in enumerate(probes)}
    return Chunk(rows.set_column(rows.column_names.index("stamp"), "stamp", [list(stamps)]), stamps)


def _read_indexed_candidates(session: EntityTypeSession, probe_rows: Chunk, columns: list[str]) -> Chunk:
    probes = record_inputs.to_match_records(session, probe_rows, columns)
    keys = pending_clusters.find_indexed_candidates(session, probes)
    if session.index_may_be_stale:
        keys = np.union1d(keys, unindexed_records.find_unindexed_candidates(session, probes))
    return pending_clusters.read_live_records(session, keys)


def _find_cannot_link_keys(probe_decisions: Sequence[DecisionRecord], key: int, candidate_keys: list[int]) -> list[int]:
    if not (key_decisions := [decision for decision in probe_decisions if key in decision.keys]):
        return []
    unique_keys = np.unique([key, *candidate_keys])
    cannot_link_pairs = unique_keys[build_constraints(key_decisions, unique_keys).cannot_link]
    return cannot_link_pairs[(cannot_link_pairs == key).any(axis=1)].ravel().tolist()


def read_stored_record(tx: Transaction, name: str) -> tuple[Chunk, str]:
    """Return the live record that `name` identifies, and its entity type."""
    record = name_resolution.resolve_record(tx, name)
    if not record.live:
        raise NotFound(f"The record {record} has been deleted.")
    return document_reads.read_live(tx, Database(record.database), np.array([record.key])), record.type or ""


def explain_pair(session: EntityTypeSession, pair: Chunk) -> Explanation:
    if not session.matcher:
        raise NotFound(f"No match step has run on {session.type} yet.")
    return explain_with_redaction(session, record_inputs.to_match_records(session, pair, session.matcher.columns), 0, 1)


def explain_in_components(session: EntityTypeSession, pair: Chunk) -> Explanation:
    """Like `explain_pair`, with the effect of the records that are linked to the two, if those are not too many."""
    from goldhub.matching.auto import AutoMatcher

    member_keys = entities.read_members(session.tx, session.type, pair.keys)["key"].to_numpy()
    matcher = session.matcher
    if not isinstance(matcher, AutoMatcher) or len(member_keys) > _MAX_EXPLAINED_RECORDS or len(set(pair.keys)) < 2:
        return explain_pair(session, pair)
    others = pending_clusters.read_live_records(session, np.setdiff1d(member_keys, pair.keys))
    rows = Chunk.from_chunks([pair, document_reads.filter_readable(session.tx, others)])
    records = record_inputs.to_match_records(session, rows, matcher.columns)
    return explain_with_redaction(session, records, 0, 1, matcher.explain_in_component(records, 0, 1))


def master_records(session: EntityTypeSession, keys: Int64Array) -> MergeResult:
    """Match and merge the newly written records `keys` without a flow. `session` must hold the type's lock."""
    if not session.state.merged_definition:
        raise NotFound(f"No flow has mastered {session.type} yet. Run one first.")
    return apply_clusters(
        session, pending_clusters.cluster_changed_records(session, pending_clusters.read_live_records(session, keys))
    )
