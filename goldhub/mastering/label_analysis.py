"""The pair pool of an entity type, cached between requests, and its analysis under the current decisions."""

import threading
from dataclasses import dataclass, field

import numpy as np

from goldhub.common.errors import NotFound
from goldhub.mastering import pending_clusters, record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.labels import build_labels, is_label
from goldhub.matching.auto import AutoMatcher
from goldhub.matching.labels import scoring
from goldhub.matching.labels.analysis import LabelAnalysis
from goldhub.matching.labels.pool import PairPool
from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.store import decisions, entities

MAX_FULL_POOL_RECORDS = 20_000  # lower than without a hub, since a server keeps the pool in memory


@dataclass
class _PoolSlot:
    """Has its own lock, so that building a pool does not block the store's cache."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    pool: PairPool | None = None
    state_version: int = 0  # of the entities that are the pool's clusters


def get_auto_matcher(session: EntityTypeSession) -> AutoMatcher:
    if not isinstance(matcher := session.matcher, AutoMatcher):
        raise NotFound(f"{session.type} has no trained model: it is matched by rules, or not yet at all.")
    return matcher


def analyze_labels(session: EntityTypeSession, *, refresh_clusters: bool = True) -> LabelAnalysis:
    """Return the analysis of all records. `session` must not be restricted by a user's access.

    Without `refresh_clusters`, the clusters may predate the latest decisions, which is enough to choose pairs.
    """
    state = session.state
    get_auto_matcher(session)
    slot = session.tx.store.cache.get_or_load(("pair pool", state.type), (state.definition, state.merged_at), _PoolSlot)
    with slot.lock:
        if slot.pool is None:
            slot.pool, slot.state_version = _build_pool(session), state.version
        elif refresh_clusters and slot.state_version != state.version:
            slot.pool = slot.pool.with_cluster(_read_clusters(session, slot.pool.ids))
            slot.state_version = state.version
        pool = slot.pool
    active_decisions = decisions.find_decisions(session.tx, session.type, None)
    return LabelAnalysis(pool, *build_labels(active_decisions, pool.ids, (state.training or {}).get("lastDecision", 0)))


def _read_clusters(session: EntityTypeSession, keys: Int64Array) -> Int64Array:
    """Return, for each of `keys`, the index of the first one in its entity. A record in no entity is alone."""
    members = entities.read_record_entities(session.tx, session.type, keys=keys)
    rows, entity_ids = find_key_indices(members["key"].to_numpy(), keys), members["entity"].to_numpy()
    order, cluster = np.argsort(rows), np.arange(len(keys))
    cluster[rows[order]] = rows[order][find_key_indices(entity_ids[order], entity_ids[order])]
    return cluster


def _build_pool(session: EntityTypeSession) -> PairPool:
    tx, matcher = session.tx, get_auto_matcher(session)
    is_sample = session.state.records > MAX_FULL_POOL_RECORDS
    anchors = entities.read_record_entities(tx, session.type, limit=scoring.ANCHOR_COUNT if is_sample else None)
    keys = anchor_keys = anchors["key"].to_numpy()
    active_decisions = decisions.find_decisions(tx, session.type, None)
    if is_sample:
        labelled_keys = [key for decision in filter(is_label, active_decisions) for key in decision.keys]
        seeds = pending_clusters.read_live_records(session, np.union1d(anchor_keys, np.array(labelled_keys, np.int64)))
        probes = record_inputs.to_match_records(session, seeds, matcher.columns)
        entity_keys = entities.get_keys_of_entities(tx, anchors["entity"].to_numpy())
        keys = np.union1d(
            np.union1d(seeds.keys, entity_keys), pending_clusters.find_indexed_candidates(session, probes)
        )
    records = record_inputs.to_match_records(
        session, pending_clusters.read_live_records(session, keys), matcher.columns
    )
    return scoring.build_pair_pool(
        matcher,
        records,
        _read_clusters(session, records.ids),
        build_labels(active_decisions, records.ids)[0].pairs,
        np.isin(records.ids, anchor_keys) if is_sample else None,
        session.state.records / len(anchor_keys) if is_sample else 1,
    )
