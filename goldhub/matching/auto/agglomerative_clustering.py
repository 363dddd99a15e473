"""Agglomerative clustering of links, by comparing whole clusters.

Links are processed by descending score. Each proposes a merge of two clusters, which is decided from representatives of
both. A sparse record that resembles two people at one address therefore joins one of them and does not connect the two.
"""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_internal, njit_no_alloc, parallel_map
from goldhub.matching import clustering
from goldhub.matching.auto.combiner import FeatureArray, evaluate_network
from goldhub.matching.auto.comparison_levels import DIFFERENT, MISSING
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.auto.record_comparison import (
    PREFETCH_PAIR_COUNT,
    SCRATCH_SIZE,
    ComparisonConfig,
    compare_column,
    prefetch_records,
)
from goldhub.matching.auto.row_hashes import ID_BITS
from goldhub.matching.auto.scoring import (
    ALWAYS_LOG_ODDS,
    NEVER_LOG_ODDS,
    ColumnModel,
    combine_weights,
    compute_column_weight,
)
from goldhub.matching.auto.text_features import TextScratch, create_text_scratch
from goldhub.matching.auto.text_scoring import IDENTIFIER_GROUP, PAIR_FEATURES, TextInput, fill_pair_features
from goldhub.matching.auto.value_encoding import ByteArray, mix_hashes
from goldhub.matching.interface import Constraints

_REPRESENTATIVE_COUNT, _TEXT_REPRESENTATIVE_COUNT = 6, 3  # of each cluster, besides the link's own record
_CONFIDENT_MARGIN_BITS = 10  # a single record joins a cluster unchecked if its link exceeds the threshold by this
_LINK_BATCH_SIZE = 50_000


class Links(NamedTuple):
    pairs: IntArray  # [link, 2]
    log_odds: FloatArray


def order_by_score(links: Links, tie_keys: IntArray) -> IntArray:
    """Return the indexes of `links` by descending score. Ties are broken by the records' values, then their ids."""
    keys = tie_keys[links.pairs.T]
    by_values, by_ids = (mix_hashes(np.add(*mix_hashes(part))) for part in (keys >> ID_BITS, keys))
    tie_breaker = (by_values & 2**25 - 1) << 22 | by_ids & 2**22 - 1
    return np.argsort(((ALWAYS_LOG_ODDS - links.log_odds) * 64).astype(np.int64) << 47 | tie_breaker)


class _Forest(NamedTuple):
    root: IntArray
    size: IntArray
    next_row: IntArray  # a cluster's rows form a linked list from its root, ended by -1
    last_row: IntArray
    last_rejection: IntArray  # [root, 2]: the root last rejected, and the row count of the two clusters
    rejection_log_odds: FloatArray  # [root]: the log odds of that rejection

    @classmethod
    def create_singletons(cls, row_count: int) -> _Forest:
        """Return one cluster per row. A row's fields are adjacent, so that they share a cache line."""
        fields = np.empty((max(row_count, 2), 8), np.int64)  # a lone row would have another array type
        fields[:] = 0, 1, -1, 0, -1, -1, 0, 0
        fields[:, 0] = fields[:, 3] = np.arange(len(fields))
        root, size, next_row, last = fields.T[:4]
        return cls(root, size, next_row, last, fields[:, 4:6], fields[:, 6].view(np.float64))


class _MergeConstraints(NamedTuple):
    tie_keys: IntArray
    unique_sources: IntArray  # rows with the same non-negative value stay apart
    max_levels: IntArray  # see `MergeRules`
    cannot_link_starts: IntArray
    cannot_link: IntArray  # for each row, the rows that a steward keeps apart from it
    has_never_rule: bool
    is_active: bool  # whether any of these can forbid a merge


class _Scratch(NamedTuple):
    masks: IntArray
    representatives: IntArray
    levels: ByteArray
    independent_weights: FloatArray
    contributions: FloatArray
    columns_by_sign: IntArray
    features: FeatureArray
    text: TextScratch

    @classmethod
    def create(cls, column_count: int) -> _Scratch:
        return cls(
            np.zeros(SCRATCH_SIZE, np.int64),
            np.empty((2, _REPRESENTATIVE_COUNT + 1), np.int64),
            np.empty(column_count, np.uint8),
            np.empty(column_count),
            np.empty(column_count),
            np.empty((2, column_count), np.int64),
            np.empty(len(PAIR_FEATURES), np.float32),
            create_text_scratch(),
        )


def cluster_links(
    scorer: PairScorer,
    links: Links,
    offsets: FloatArray,
    ids: IntArray,
    tie_keys: IntArray,
    constraints: Constraints,
    threshold: float,
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each row's cluster and component, and for each link the log odds between its two clusters.

    `offsets` is the part of each link's score that comes from outside the model's comparison of its two records. It is
    also added to the score of the two clusters.
    """
    row_count, unique_sources, rules = len(ids), scorer.sources.unique_code, scorer.merge_rules
    component = clustering.find_connected_components(ids, links.pairs[:, 0], links.pairs[:, 1], constraints)
    forest = _Forest.create_singletons(row_count)
    cannot_link = np.concatenate([constraints.cannot_link, constraints.cannot_link[:, ::-1]]).astype(np.int64)
    cannot_link = cannot_link[np.argsort(cannot_link[:, 0])]
    merge_constraints = _MergeConstraints(
        tie_keys,
        unique_sources,
        rules.max_levels,
        np.append(0, np.cumsum(np.bincount(cannot_link[:, 0], minlength=row_count))),
        cannot_link[:, 1].copy(),
        rules.has_never_rule,
        bool(len(cannot_link) or (unique_sources >= 0).any() or rules.has_never_rule),
    )

    # Stewards' merges score highest, so they are applied first.
    must_link = constraints.must_link.astype(np.int64)
    pairs, offsets = np.concatenate([must_link, links.pairs]), np.append(np.zeros(len(must_link)), offsets)
    log_odds = np.append(np.full(len(must_link), ALWAYS_LOG_ODDS + 1), links.log_odds)
    packed_links = np.sort(component[pairs[:, 0]] << 35 | np.arange(len(pairs)))
    batch_starts = np.unique(np.searchsorted(packed_links, packed_links[::_LINK_BATCH_SIZE] >> 35 << 35))

    def process_batch(batch: IntArray) -> None:  # whole components, so that threads share no row
        components, indexes = np.divmod(batch, 2**35)
        order = order_by_score(Links(pairs.take(indexes, 0), log_odds[indexes]), tie_keys)
        indexes = indexes[order[np.sort(components[order] << 35 | np.arange(len(indexes))) & (2**35 - 1)]]
        cluster_log_odds = np.empty(len(indexes))
        _process_links(
            scorer.encoded,
            scorer.config,
            scorer.column_model,
            scorer.text,
            Links(pairs.take(indexes, 0), log_odds[indexes]),
            offsets[indexes],
            components,
            forest,
            merge_constraints,
            threshold,
            _Scratch.create(scorer.encoded.column_count),
            cluster_log_odds,
        )
        log_odds[indexes] = cluster_log_odds

    if len(pairs):
        list(parallel_map(process_batch, np.split(packed_links, batch_starts[1:]), len(batch_starts) > 1))
    return clustering.get_canonical_labels(ids, forest.root[:row_count]), component, log_odds[len(must_link) :]


@njit_internal
def _is_merge_forbidden(
    encoded: EncodedRecords,
    config: ComparisonConfig,
    forest: _Forest,
    constraints: _MergeConstraints,
    a: int,
    b: int,
    masks: IntArray,
) -> bool:
    """Return whether a steward, a rule or a unique source keeps any row of cluster `b` from cluster `a`."""
    row = b
    while row >= 0:
        for index in range(constraints.cannot_link_starts[row], constraints.cannot_link_starts[row + 1]):
            if forest.root[constraints.cannot_link[index]] == a:
                return True
        other = a if constraints.has_never_rule or constraints.unique_sources[row] >= 0 else -1
        while other >= 0:
            if constraints.unique_sources[row] == constraints.unique_sources[other] >= 0:
                return True
            for column in range(encoded.column_count):
                max_level = constraints.max_levels[column]
                if max_level < DIFFERENT and compare_column(encoded, config, row, other, column, masks)[0] > max_level:
                    return True
            other = forest.next_row[other]
        row = forest.next_row[row]
    return False


@njit_internal
def _sample_representatives(forest: _Forest, endpoint: int, representatives: IntArray) -> int:
    """Fill `representatives` with `endpoint` and evenly spaced rows of its cluster. Return their number."""
    representatives[0], count, row, position = endpoint, 1, forest.root[endpoint], 0
    stride = (forest.size[row] + len(representatives) - 2) // (len(representatives) - 1)
    while row >= 0:
        if position % stride == 0 and row != endpoint:
            representatives[count] = row
            count += 1
        row, position = forest.next_row[row], position + 1
    return count


@njit_internal
def _score_text_clusters(
    encoded: EncodedRecords,
    config: ComparisonConfig,
    text: TextInput,
    forest: _Forest,
    left: int,
    right: int,
    offset: float,
    scratch: _Scratch,
) -> float:
    """Return the log odds of the mean match probability over pairs of representatives (average linkage).

    If both clusters have identifiers and share none, the weight of that disagreement is added.
    """
    left_rows = scratch.representatives[0, : _TEXT_REPRESENTATIVE_COUNT + 1]
    right_rows = scratch.representatives[1, : _TEXT_REPRESENTATIVE_COUNT + 1]
    m, n = _sample_representatives(forest, left, left_rows), _sample_representatives(forest, right, right_rows)
    model, match_sum, non_match_sum, identifier_weight = text.model, 0.0, 0.0, NEVER_LOG_ODDS
    for a in left_rows[:m]:
        for b in right_rows[:n]:
            for column in range(encoded.column_count):
                level = MISSING
                if model.column_groups[column] >= 0:
                    level = compare_column(encoded, config, a, b, column, scratch.masks)[0]
                if model.column_groups[column] == IDENTIFIER_GROUP and level != MISSING:
                    identifier_weight = max(identifier_weight, model.level_weights[column, level])
                scratch.levels[column] = level
            fill_pair_features(encoded, text, a, b, scratch.levels, scratch.text, scratch.features)
            odds = np.exp2(evaluate_network(model.pair_network, scratch.features) + offset)
            match_sum, non_match_sum = match_sum + odds / (1 + odds), non_match_sum + 1 / (1 + odds)
    penalty = min(identifier_weight, 0.0) if identifier_weight > NEVER_LOG_ODDS else 0.0
    return np.log2(match_sum / non_match_sum) + np.log2(max(m, n)) / 2 + penalty


@njit_internal
def _score_column_clusters(
    encoded: EncodedRecords,
    config: ComparisonConfig,
    model: ColumnModel,
    forest: _Forest,
    left: int,
    right: int,
    scratch: _Scratch,
) -> float:
    """Return the log2 odds that the clusters of rows `left` and `right` are one entity.

    For each column, take the power mean (p = 0.5) of the likelihood ratios over at most 7 representatives of each
    cluster. The prior grows with the cluster size.
    """
    left_rows, right_rows = scratch.representatives[0], scratch.representatives[1]
    m, n = (
        _sample_representatives(forest, left, left_rows),
        _sample_representatives(forest, right, right_rows),
    )
    for column in range(encoded.column_count):
        best_level, max_weight, ratios, compared = MISSING, NEVER_LOG_ODDS, 0.0, 0
        for i in range(m):
            for j in range(n):
                level, idf = compare_column(encoded, config, left_rows[i], right_rows[j], column, scratch.masks)
                if level != MISSING:
                    weight = compute_column_weight(model, column, level, idf)
                    ratios, compared = ratios + np.exp2(weight / 2), compared + 1
                    if weight > max_weight:
                        best_level, max_weight = level, weight
        scratch.levels[column] = best_level
        scratch.independent_weights[column] = 2 * np.log2(ratios / compared) if compared else 0.0
        if max_weight < 0:  # a difference that several records confirm is not a typo
            scratch.independent_weights[column] *= 1 + np.log2(max(1.0, compared / max(m, n))) / 2
    prior = model.prior + np.log2(max(m, n))
    return combine_weights(
        model, scratch.levels, scratch.independent_weights, scratch.contributions, prior, scratch.columns_by_sign
    )


@njit_internal
def _merge_clusters(forest: _Forest, a: int, b: int) -> None:
    forest.next_row[forest.last_row[a]], forest.last_row[a] = b, forest.last_row[b]
    forest.size[a] += forest.size[b]
    while b >= 0:
        forest.root[b] = a
        b = forest.next_row[b]


@njit_no_alloc
def _process_links(
    encoded: EncodedRecords,
    config: ComparisonConfig,
    column_model: ColumnModel | None,
    text: TextInput | None,
    links: Links,
    offsets: FloatArray,
    link_components: IntArray,
    forest: _Forest,
    constraints: _MergeConstraints,
    threshold: float,
    scratch: _Scratch,
    cluster_log_odds: FloatArray,
) -> int:
    """Apply `links`, which are sorted by component and then by score. Numba compiles only the model that is given."""
    link = start = prefetch_checksum = 0
    has_rejection = needs_another_pass = False
    while link < len(link_components):
        if link % PREFETCH_PAIR_COUNT == 0:
            prefetch_checksum ^= prefetch_records(encoded, links.pairs[link : link + PREFETCH_PAIR_COUNT])
            for row in links.pairs[link : link + PREFETCH_PAIR_COUNT].flat:
                prefetch_checksum ^= forest.root[row] ^ forest.last_rejection[row, 1] ^ constraints.tie_keys[row]
        left, right = links.pairs[link, 0], links.pairs[link, 1]
        a, b = forest.root[left], forest.root[right]
        if (forest.size[a], constraints.tie_keys[b]) < (forest.size[b], constraints.tie_keys[a]):
            a, b, left, right = b, a, right, left
        log_odds, row_count = links.log_odds[link], forest.size[a] + forest.size[b]
        if a != b:
            is_confident = forest.size[b] == 1 and log_odds >= threshold + _CONFIDENT_MARGIN_BITS
            if log_odds > ALWAYS_LOG_ODDS:
                pass  # a steward's merge
            elif constraints.is_active and _is_merge_forbidden(
                encoded, config, forest, constraints, a, b, scratch.masks
            ):
                log_odds = NEVER_LOG_ODDS
            elif log_odds == ALWAYS_LOG_ODDS or row_count == 2:
                pass
            elif forest.last_rejection[b, 0] == a and forest.last_rejection[b, 1] == row_count:
                log_odds = forest.rejection_log_odds[b]
            else:
                if column_model is not None and not is_confident:
                    log_odds = _score_column_clusters(encoded, config, column_model, forest, left, right, scratch)
                    log_odds += offsets[link]
                if text is not None:
                    log_odds = _score_text_clusters(encoded, config, text, forest, left, right, offsets[link], scratch)
            if log_odds >= threshold:
                _merge_clusters(forest, a, b)
                needs_another_pass = has_rejection  # a rejected link may score higher against the larger cluster
            else:
                forest.last_rejection[b, 0], forest.last_rejection[b, 1] = a, row_count
                forest.rejection_log_odds[b], has_rejection = log_odds, True
        cluster_log_odds[link] = log_odds
        link += 1
        if link == len(link_components) or link_components[link] != link_components[start]:
            link = start = start if needs_another_pass else link
            has_rejection = needs_another_pass = False
    return prefetch_checksum
