"""Adapts the text model to a set of records, without labels.

1. The name combiner gives each candidate pair a prior from its names alone.
2. With that prior as an offset, MAP-EM estimates m and u for the other columns among pairs with similar names.
3. Pairs that both have an identifier act as labels for a ridge correction of the pair combiner, which so learns the
   differences that distinguish related entities in this data.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.auto.candidate_pairs import Blocks, list_block_pairs
from goldhub.matching.auto.combiner import Combiners, FeatureArray, Network, score_features
from goldhub.matching.auto.comparison_levels import DIFFERENT, LEVEL_COUNT, MISSING, REORDERED, SAME, TYPO
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.expectation_maximization import fit_mixture, normalize_levels
from goldhub.matching.auto.priors import CONTEXT_ROLES, Role, build_prior_m, get_role_priors
from goldhub.matching.auto.record_comparison import compare_pairs
from goldhub.matching.auto.scoring import BITS_PER_NAT, to_probability
from goldhub.matching.auto.sources import RowSources
from goldhub.matching.auto.text_blocking import compute_text_keys
from goldhub.matching.auto.text_scoring import (
    FIRST_SOURCE_FEATURE,
    PAIR_FEATURES,
    TextInput,
    TextModel,
    build_source_features,
    compute_pair_features,
    get_column_groups,
)
from goldhub.matching.auto.tokens import IN_NAME, IN_OTHER, build_vocabulary, tokenize_records
from goldhub.matching.auto.training_sample import TrainingSample
from goldhub.matching.auto.value_encoding import COORDINATE, TEXT, ByteArray

_MAX_PAIR_COUNT = 300_000
_MAX_EM_ITERATIONS = 8
_MIN_NAME_LOG_ODDS = -7.0
_NAME_PRIOR_RANGE = 0.002, 0.9  # equal names may still be different entities
_PRIOR_PAIRS = 10
_U_STRENGTH = 0.2
_UNSEEN_LEVEL_PAIRS = 0.1
_FIXED_CLASS_COUNT = 1e9  # the class priors are entirely in the offsets
_MAX_LEVEL_WEIGHT = 9.0
_MATCH_RATE_PRIOR = 0.3
# Lower rates would let the combiner reject even the clearest of a few duplicates.
_MIN_MATCH_RATE, _MIN_SAME_SOURCE_MATCH_RATE = 0.35, 0.1
_MATCH_RATE_SCALE = 3.0
# Without an address or a year nothing tells branches or editions apart, so these columns' priors are stronger here.
_MIN_STRENGTHS = {Role.IDENTIFIER: 10.0, Role.ADDRESS: 0.3, Role.LOCALITY: 0.2, Role.YEAR: 0.1}

_MIN_IDENTIFIER_RATE = 0.8  # of P(equal code given match) and P(match given equal code)
_MIN_LABEL_COUNT = 20
_EASY_LOG_ODDS, _EASY_PAIR_STRIDE = -6.0, 8
_CORRECTION_PRECISION = 0.3  # of the Gaussian prior on each weight, in 1 / nat^2
_NEWTON_STEPS = 8


@dataclass
class TextCandidates:
    """The candidate pairs of a training sample, with everything about them that no fitted parameter changes."""

    encoded: EncodedRecords
    text: TextInput  # with zero weights
    roles: IntArray
    sources: RowSources
    sampling_rate: float  # of records
    pairs: IntArray
    levels: ByteArray
    features: FeatureArray
    name_features: FeatureArray  # as if the records had no other column

    @classmethod
    def from_sample(cls, sample: TrainingSample, combiners: Combiners) -> Self:
        encoded, roles, column_types, sources = sample.encoded, sample.roles, sample.config.column_types, sample.sources
        is_text = (~np.isin(roles, CONTEXT_ROLES) & (column_types != COORDINATE)) | (roles == Role.YEAR)
        is_text |= column_types <= TEXT
        is_text &= [name not in sample.ignored_reasons for name in sample.names]
        column_flags = np.where(roles == Role.NAME, IN_NAME, IN_OTHER) * is_text
        model = TextModel(
            build_vocabulary(encoded, column_types, column_flags),
            get_column_groups(roles),
            np.zeros((len(roles), LEVEL_COUNT)),
            build_source_features(sources, len(sample.source_names)),
            combiners.pair,
            combiners.competition,
        )
        text = TextInput(model, tokenize_records(encoded, model.vocabulary), sources.model_index)
        keys = compute_text_keys(encoded, model.vocabulary, text.vectors, sample.total_row_count)
        pairs = list_block_pairs(Blocks.from_keys(keys, None))
        pairs = pairs[sources.is_allowed(pairs)]
        # Keeping the pairs among the first rows is a smaller sample, since the rows are in random order.
        row_count = len(encoded.rows)
        if len(pairs) > _MAX_PAIR_COUNT:
            row_count = int(np.partition(pairs.max(1), _MAX_PAIR_COUNT)[_MAX_PAIR_COUNT])
            pairs = pairs[pairs.max(1) < row_count]
        levels = compare_pairs(encoded, sample.config, pairs)[0]
        name_features = features = compute_pair_features(encoded, text, pairs, levels)
        if (column_flags == IN_OTHER).any():
            vocabulary = build_vocabulary(encoded, column_types, column_flags & IN_NAME)
            names = TextInput(
                model._replace(vocabulary=vocabulary), tokenize_records(encoded, vocabulary), sources.model_index
            )
            name_features = compute_pair_features(encoded, names, pairs, levels)
        sources = RowSources(*(array[:row_count] for array in sources))
        sampling_rate = row_count / sample.total_row_count
        return cls(encoded, text, roles.copy(), sources, sampling_rate, pairs, levels, features, name_features)

    def compute_features(self, model: TextModel) -> FeatureArray:
        text = self.text._replace(model=model)
        return compute_pair_features(self.encoded, text, self.pairs, self.levels, self.features)

    def compute_pair_weights(self, rows: IntArray, probabilities: FloatArray) -> FloatArray:
        """Return weights for the pairs `rows` under which each record counts about once, however large its entity."""
        pairs = self.pairs[rows]
        match_counts = np.bincount(pairs.ravel(), np.repeat(probabilities, 2))
        return 1 / match_counts[pairs].max(1, initial=1)


def train_text_model(sample: TrainingSample, combiners: Combiners) -> TextModel:
    """Return the text model for `sample`, and update its roles with any identifier that the data reveals."""
    candidates = TextCandidates.from_sample(sample, combiners)
    model = estimate_text_parameters(candidates, combiners.name)
    sample.roles = candidates.roles
    return model._replace(pair_network=correct_with_identifiers(candidates, model))


def estimate_text_parameters(candidates: TextCandidates, name_network: Network) -> TextModel:
    """Return the text model with its level weights and match rates estimated."""
    name_log_odds = score_features(name_network, candidates.name_features)
    rows = np.flatnonzero(name_log_odds > _MIN_NAME_LOG_ODDS)
    priors = to_probability(name_log_odds[rows]).clip(*_NAME_PRIOR_RANGE)
    level_weights, probabilities = _estimate_level_weights(candidates, rows, priors)
    is_identifier = _find_identifiers(candidates, rows, probabilities)
    if is_identifier.any():
        candidates.roles[is_identifier] = Role.IDENTIFIER
        level_weights, probabilities = _estimate_level_weights(candidates, rows, priors)
    source_features = candidates.text.model.source_features.copy()
    source_features[..., -1] = _estimate_match_rates(candidates, rows, probabilities)
    return candidates.text.model._replace(
        column_groups=get_column_groups(candidates.roles), level_weights=level_weights, source_features=source_features
    )


def _estimate_level_weights(
    candidates: TextCandidates, rows: IntArray, priors: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return log2(m / u) for each [column, level], and the posterior probabilities of the pairs `rows`."""
    roles, role_priors = candidates.roles, get_role_priors(candidates.roles)
    levels = candidates.levels[rows] * (roles != Role.NAME)
    pair_weights = candidates.compute_pair_weights(rows, priors)
    match_counts = np.einsum("p,pc->c", pair_weights * priors, levels != MISSING)
    level_counts = np.stack([np.bincount(column, minlength=LEVEL_COUNT) for column in candidates.levels.T])
    prior_u = normalize_levels(
        level_counts + _UNSEEN_LEVEL_PAIRS + _PRIOR_PAIRS * (np.arange(LEVEL_COUNT) == DIFFERENT)
    )
    strengths = np.maximum(role_priors.strength, [_MIN_STRENGTHS.get(role, 0) for role in roles.tolist()])
    m_counts = build_prior_m(role_priors.change_rate) * (_PRIOR_PAIRS + strengths * match_counts)[:, None]
    m_counts += 2 * prior_u * (roles != Role.IDENTIFIER)[:, None]  # the column may be uninformative
    u_counts = prior_u * (2 * _PRIOR_PAIRS + _U_STRENGTH * match_counts)[:, None]
    mixture = fit_mixture(
        levels,
        pair_weights,
        np.log(np.stack([priors, 1 - priors], 1)),
        np.stack([m_counts, u_counts]),
        np.full(2, _FIXED_CLASS_COUNT),
        _MAX_EM_ITERATIONS,
    )
    m, u = mixture.level_probabilities
    weights = np.log2(m / u).clip(-_MAX_LEVEL_WEIGHT, _MAX_LEVEL_WEIGHT)
    return weights * (roles != Role.NAME)[:, None], mixture.responsibilities[:, 0]


def _find_identifiers(candidates: TextCandidates, rows: IntArray, probabilities: FloatArray) -> BoolArray:
    """Return the code columns that are equal in nearly all matches and in few other pairs, unless one is known."""
    levels = candidates.levels[rows]
    equal_match_counts = np.einsum("p,pc->c", probabilities, (levels == SAME) | (levels == REORDERED))
    match_counts = np.einsum("p,pc->c", probabilities, levels != MISSING)
    equal_counts = ((candidates.levels == SAME) | (candidates.levels == REORDERED)).sum(0)
    rates = equal_match_counts / (np.maximum(match_counts, equal_counts) + 1) * (candidates.roles == Role.CODE)
    return (rates > _MIN_IDENTIFIER_RATE) & (rates == rates.max()) & (Role.IDENTIFIER not in candidates.roles)


def _estimate_match_rates(candidates: TextCandidates, rows: IntArray, probabilities: FloatArray) -> FloatArray:
    """Return for each pair of sources the scaled log share of the smaller one's records that have a match."""
    pairs, source_index = candidates.pairs[rows], candidates.sources.model_index
    count = len(candidates.text.model.source_features)
    best = np.zeros((len(source_index), count))  # [row, source]: the probability of the row's best match there
    np.maximum.at(best, (pairs, source_index[pairs[:, ::-1]]), probabilities[:, None])
    matched_counts, sizes = np.zeros((count, count)), np.bincount(source_index, minlength=count)
    np.add.at(matched_counts, source_index, best)
    pooled_rate = (best.max(1).sum() / candidates.sampling_rate + _PRIOR_PAIRS * _MATCH_RATE_PRIOR) / (
        len(best) + _PRIOR_PAIRS
    )
    matched_counts = np.minimum(matched_counts, matched_counts.T) / candidates.sampling_rate
    rates = (matched_counts + _PRIOR_PAIRS * pooled_rate) / (np.minimum.outer(sizes, sizes) + _PRIOR_PAIRS)
    is_same_source = np.diag(np.arange(count) < count - 1)
    return (
        np.log(rates.clip(np.where(is_same_source, _MIN_SAME_SOURCE_MATCH_RATE, _MIN_MATCH_RATE), 1))
        / _MATCH_RATE_SCALE
    )


def correct_with_identifiers(candidates: TextCandidates, model: TextModel) -> Network:
    """Return the pair network plus a ridge logistic correction that predicts whether identifiers are equal."""
    network, is_identifier = model.pair_network, candidates.roles == Role.IDENTIFIER
    if not is_identifier.any():
        return network
    identifier_levels = candidates.levels[:, is_identifier]
    is_equal = np.isin(identifier_levels, (SAME, REORDERED)).any(1)
    rows = np.flatnonzero(is_equal | (identifier_levels > TYPO).any(1))
    # The features must not reveal the label, so the records are tokenised again without their identifiers.
    vocabulary = model.vocabulary._replace(column_flags=model.vocabulary.column_flags * ~is_identifier)
    text = TextInput(
        model._replace(vocabulary=vocabulary),
        tokenize_records(candidates.encoded, vocabulary),
        candidates.text.source_index,
    )
    levels = candidates.levels[rows] * ~is_identifier
    features = compute_pair_features(candidates.encoded, text, candidates.pairs[rows], levels)
    log_odds = score_features(network, features)
    # Non-matches that already score low are subsampled.
    is_easy = (log_odds < _EASY_LOG_ODDS) & ~is_equal[rows]
    is_kept = ~is_easy | (np.arange(len(rows)) % _EASY_PAIR_STRIDE == 0)
    rows, features, log_odds = rows[is_kept], features[is_kept].astype(float), log_odds[is_kept]
    labels = is_equal[rows].astype(float)
    if labels.sum() + (log_odds > 0).sum() < _MIN_LABEL_COUNT:
        return network
    features[:, FIRST_SOURCE_FEATURE:] = 0
    means = features.mean(0)
    design = np.column_stack([features - means, np.ones(len(rows))])
    pair_weights = candidates.compute_pair_weights(rows, labels) * np.where(is_easy[is_kept], _EASY_PAIR_STRIDE, 1)
    weights = np.zeros(len(PAIR_FEATURES) + 1)
    for _ in range(_NEWTON_STEPS):
        probabilities = to_probability(log_odds + design @ weights * BITS_PER_NAT)
        gradient = design.T @ (pair_weights * (labels - probabilities)) - _CORRECTION_PRECISION * weights
        hessian = design.T * (pair_weights * probabilities * (1 - probabilities)) @ design
        step = np.linalg.solve(hessian + _CORRECTION_PRECISION * np.eye(len(weights)), gradient)
        weights += step / max(1, np.abs(design @ step).mean() / 2)
    weights *= BITS_PER_NAT
    return network._replace(
        linear_weights=network.linear_weights + weights[:-1], bias=network.bias + weights[-1] - weights[:-1] @ means
    )
