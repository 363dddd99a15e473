"""Score, with the `auto` matcher, the pairs that labelling needs."""

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.auto import AutoMatcher
from goldhub.matching.auto.priors import Role
from goldhub.matching.correction import FloatArray, ScoredPairs
from goldhub.matching.diagnostics import encode_values
from goldhub.matching.interface import Records
from goldhub.matching.labels.fitting import compute_context_offsets, fit_posterior
from goldhub.matching.labels.label_sets import Labels
from goldhub.matching.labels.pool import PairPool, compute_pair_weights, encode_pairs, list_cluster_pairs
from goldhub.model.identifiers import find_key_indices

MAX_FULL_POOL_RECORDS = 100_000  # of more records, a pool has the pairs of ANCHOR_COUNT sampled ones
ANCHOR_COUNT = 5000


def _select_neighbourhood(matcher: AutoMatcher, records: Records, is_seed: BoolArray) -> IntArray:
    """Return the `is_seed` rows and their candidates, which are all that the scores of their pairs depend on."""
    keys = matcher.compute_stored_keys(records)
    is_candidate = np.isin(keys.hashes, keys.hashes[is_seed[keys.rows]])
    return np.union1d(np.flatnonzero(is_seed), keys.rows[is_candidate])


def _mark_rows(row_count: int, rows: IntArray) -> BoolArray:
    return np.bincount(rows.ravel(), minlength=row_count) > 0


def _score_pairs(matcher: AutoMatcher, records: Records, extra_pairs: IntArray) -> tuple[ScoredPairs, FloatArray]:
    scored = matcher.score_candidates(records, extra_pairs)
    return scored, compute_context_offsets(scored, matcher.cluster_pairs(records, scored, scored.log_odds))


def apply_labels(matcher: AutoMatcher, records: Records, labels: Labels) -> AutoMatcher:
    """Return `matcher` with the correction that `labels` of `records` fit."""
    if not len(labels):
        return matcher
    is_labelled = _mark_rows(len(records.ids), labels.pairs)
    rows = _select_neighbourhood(matcher, records, is_labelled)
    pairs = np.searchsorted(rows, labels.pairs)
    scored, offsets = _score_pairs(
        matcher, Records(records.table.take(rows), records.ids[rows], is_labelled[rows]), pairs
    )
    indexes = find_key_indices(encode_pairs(pairs), encode_pairs(scored.pairs))
    return matcher.with_correction(fit_posterior(scored.take(indexes), offsets[indexes], labels).correction)


def build_pair_pool(
    matcher: AutoMatcher,
    records: Records,
    cluster: IntArray,
    labelled_pairs: IntArray,
    is_anchor: BoolArray | None = None,
    scale: float = 1,
) -> PairPool:
    """Return the pool of `records`, whose `cluster` labels are row indexes.

    With `is_anchor`, it has the pairs of those rows, each of which represents `scale` records. `records` must then
    include their candidates and the other records of their clusters.
    """
    anchors = np.ones(len(cluster), bool) if is_anchor is None else is_anchor
    cluster_pairs = list_cluster_pairs(records.ids, cluster)
    focus = None if is_anchor is None else is_anchor | _mark_rows(len(cluster), labelled_pairs)
    scored, offsets = _score_pairs(
        matcher,
        Records(records.table, records.ids, focus),
        np.concatenate([cluster_pairs[anchors[cluster_pairs].any(axis=1)], labelled_pairs]),
    )
    weights = compute_pair_weights(scored.pairs, cluster, cluster_pairs) * anchors[scored.pairs].mean(axis=1) * scale
    identifiers = [column.name for column in matcher.summarize_columns() if column.role == Role.IDENTIFIER.label]
    identifier_codes = {name: encode_values(records.table[name]) for name in identifiers}
    return PairPool(records.ids, cluster, scored, weights, offsets, is_anchor is not None, identifier_codes)


def sample_pair_pool(
    matcher: AutoMatcher, records: Records, cluster: IntArray, labelled_pairs: IntArray
) -> tuple[PairPool, IntArray]:
    """Return a pool of `records`, sampled if they are many, and the row in `records` of each of its records."""
    row_count = len(records.ids)
    if row_count <= MAX_FULL_POOL_RECORDS:
        return build_pair_pool(matcher, records, cluster, labelled_pairs), np.arange(row_count)
    is_anchor = _mark_rows(row_count, np.argpartition(records.ids, ANCHOR_COUNT)[:ANCHOR_COUNT])
    rows = np.union1d(
        _select_neighbourhood(matcher, records, is_anchor | _mark_rows(row_count, labelled_pairs)),
        np.flatnonzero(np.isin(cluster, cluster[is_anchor])),
    )
    pool = build_pair_pool(
        matcher,
        Records(records.table.take(rows), records.ids[rows]),
        find_key_indices(cluster[rows], cluster[rows]),
        np.searchsorted(rows, labelled_pairs),
        is_anchor[rows],
        row_count / ANCHOR_COUNT,
    )
    return pool, rows
