"""Look up records that are not stored among the hub's entities, with the matcher that flows use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.errors import NotFound
from goldhub.mastering import pending_clusters, record_inputs, unindexed_records
from goldhub.mastering.entity_type_session import EntityTypeSession, resolve_entity_type
from goldhub.mastering.lookup_index import find_value_candidates
from goldhub.matching.auto.lookup import LookupMatcher
from goldhub.matching.auto.matcher import AutoMatcher
from goldhub.matching.interface import Records
from goldhub.model.document import Chunk, Stamp
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, find_key_indices
from goldhub.store import blocking_index, document_reads, entity_lookup, mastering
from goldhub.store.database import Transaction

_MAX_PROBABILITY = 1 - 1e-12  # scores above this differ by rounding, not by evidence
_EXACT_ODDS_RATIO = 16  # about how much likelier a value is copied than misspelled


@dataclass(frozen=True)
class Candidates:
    """The entities that reach the review threshold. The arrays are sorted by probe, then best first."""

    records: Records  # the probes, then the stored records that they were compared with
    stored_rows: Chunk
    probe_count: int
    probes: Int64Array
    entity_ids: Int64Array
    best_rows: Int64Array  # in `records`: the entity's member that scores highest
    scores: NDArray[np.float64]  # of that member: a probability for `auto`, a sum of weights for rules
    probabilities: NDArray[np.float64]  # that the probe is this entity and none of the others; NaN for rules
    is_match: NDArray[np.bool_]  # true for at most one entity of each probe


def open_lookup_session(tx: Transaction, entity_type: str | None) -> EntityTypeSession:
    """Return a read-only session of `entity_type`, or of the only type. Raise NotFound unless it has entities."""
    cached_state = entity_type and mastering.get_cached_state(tx, entity_type)
    cached_state = cached_state or mastering.get_cached_state(tx, resolve_entity_type(tx, entity_type))
    assert cached_state
    session = EntityTypeSession(tx, *cached_state)
    if not session.state.merged_definition or not session.rules.entity:
        raise NotFound(f"No flow has mastered {session.type or 'an entity type'} yet. Run one first.")
    if not isinstance(matcher := session.matcher, AutoMatcher):
        return session
    entity_count = 1 << session.state.entities.bit_length()  # rounded, so that the matcher is seldom rebuilt
    version = session.state.definition, entity_count
    load_matcher = partial(LookupMatcher.from_matcher, matcher, entity_count)
    return session.with_matcher(tx.store.cache.get_or_load(("lookup matcher", session.type), version, load_matcher))


def _insert_values(container: dict[str, Any], steps: Sequence[str], values: list[str]) -> None:
    """Insert `values` at the JSON path `steps`, in which "*" stands for an array."""
    key, remaining_steps = steps[0], steps[1:]
    if not remaining_steps or remaining_steps == ("*",):
        container[key] = values if remaining_steps else values[0]
    elif remaining_steps[0] == "*":
        items = container.setdefault(key, [])
        items += [{} for _ in range(len(values) - len(items))]
        for item, value in zip(items, values, strict=False):
            _insert_values(item, remaining_steps[1:], [value])
    else:
        _insert_values(container.setdefault(key, {}), remaining_steps, values)


def _build_probe_rows(session: EntityTypeSession, probes: Sequence[Mapping[str, Any]]) -> Chunk:
    """Return `probes` as unsaved documents. Their stamp has the id 0, which no stored stamp has."""
    leaves, contents = session.rules.leaves, []
    for probe in probes:
        instance: dict[str, Any] = {}
        for path, value in probe.items():
            if values := list(filter(None, value if isinstance(value, list) else [value])):
                _insert_values(instance, leaves[path].steps, values)
        contents.append(orjson.dumps(instance))
    assert session.rules.entity
    stamp = Stamp(session.database, "mapped", info=session.rules.entity.info)
    return Chunk.from_columns(
        stamp, key=np.arange(len(probes)), uri=pa.repeat("", len(probes)), content=pa.array(contents, pa.string())
    )


def _link_probes(
    session: EntityTypeSession, probes: Sequence[Mapping[str, Any]], index_all_columns: bool
) -> tuple[Chunk, Records, pa.Table]:
    """Return the readable stored candidates, the records of the probes and those candidates, and their links."""
    matcher, probe_rows, probe_count = session.matcher, _build_probe_rows(session, probes), len(probes)
    assert matcher
    probe_indices, keys = EMPTY_KEYS, EMPTY_KEYS
    if isinstance(matcher, LookupMatcher):
        given_paths = set().union(*probes)
        given_columns = [name for name in matcher.columns if name in given_paths]
        value_hashes, blocking_keys = matcher.index_probes(
            record_inputs.to_match_records(session, probe_rows, given_columns)
        )
        indexed_columns = matcher.columns if index_all_columns else given_columns
        probe_indices, keys = find_value_candidates(session, matcher, value_hashes, indexed_columns)
        blocked_keys = blocking_index.find_record_keys(session.tx, session.state, blocking_keys.hashes)
        stored_rows = pending_clusters.read_live_records(session, np.union1d(keys, blocked_keys))
    elif matcher.supports_incremental:
        probe_records = record_inputs.to_match_records(session, probe_rows, matcher.columns)
        stored_rows = pending_clusters.read_live_records(
            session, pending_clusters.find_indexed_candidates(session, probe_records)
        )
    else:
        stored_rows = unindexed_records.read_all_records(session)
    stored_rows = document_reads.filter_readable(session.tx, stored_rows)
    records = record_inputs.to_match_records(session, Chunk.from_chunks([probe_rows, stored_rows]), matcher.columns)
    if not isinstance(matcher, LookupMatcher):
        return stored_rows, records, matcher.find_links(records, np.arange(len(records.ids)) < probe_count)
    rows = find_key_indices(keys, stored_rows.keys)
    extra_pairs = np.column_stack([probe_indices, rows + probe_count])[rows >= 0]
    return stored_rows, records, matcher.find_probe_links(records, probe_count, extra_pairs)


def find_candidates(
    session: EntityTypeSession, probes: Sequence[Mapping[str, Any]], *, index_all_columns: bool = True
) -> Candidates:
    """Return the readable entities that match `probes`, which map property paths to a text or a list of texts.

    Without `index_all_columns`, the value index is quicker to build, but serves only probes with the same paths.
    """
    probe_count = len(probes)
    stored_rows, records, links = _link_probes(session, probes, index_all_columns)
    links = links.filter(links["right"].to_numpy() >= probe_count)
    keys = records.ids[links["right"].to_numpy()]
    member_keys, member_entities = entity_lookup.read_entity_ids(session.tx, session.type, np.unique(keys))
    member_indices = find_key_indices(keys, member_keys)
    links, keys = links.filter(member_indices >= 0), keys[member_indices >= 0]
    entity_ids = member_entities[member_indices[member_indices >= 0]]
    left, right, scores = (links[name].to_numpy() for name in ("left", "right", "score"))
    is_probability = isinstance(session.matcher, LookupMatcher)
    weights = _compute_odds(left, scores, links["is_exact"].to_numpy()) if is_probability else scores
    order = np.lexsort((keys, entity_ids, -weights, left))
    order = order[np.sort(np.unique(np.column_stack([left, entity_ids])[order], axis=0, return_index=True)[1])]
    left, weights = left[order], weights[order]
    is_match = pc.equal(links["action"], "merge").to_numpy()[order] & _is_sole_best(left, weights)
    probabilities = np.full(len(order), np.nan)
    if is_probability:  # a record is at most one entity, so the candidates share the probability
        assert session.matcher
        probabilities = weights / (1 + np.bincount(left, weights)[left])
        is_match &= probabilities >= min(max(session.matcher.thresholds.values()), _MAX_PROBABILITY)
    return Candidates(
        records, stored_rows, probe_count, left, entity_ids[order], right[order], scores[order], probabilities, is_match
    )


def _compute_odds(probes: Int64Array, scores: NDArray[np.float64], is_exact: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the odds of each link. A probe that equals one record is seldom a misspelling of another."""
    scores = scores.clip(max=_MAX_PROBABILITY)
    has_exact_rival = np.isin(probes, probes[is_exact]) & ~is_exact
    return scores / (1 - scores) / np.where(has_exact_rival, _EXACT_ODDS_RATIO, 1)


def _is_sole_best(probes: Int64Array, weights: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which candidates outweigh all others of their probe. The arrays are sorted by probe, then best first."""
    has_equal_rival = (np.diff(probes, append=-1) == 0) & (np.diff(weights, append=0) == 0)
    return (np.diff(probes, prepend=-1) != 0) & ~has_equal_rival
