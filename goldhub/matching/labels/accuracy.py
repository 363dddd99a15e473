"""Estimate pairwise precision and recall without ground truth, and draw the audit sample that narrows the estimate.

Pairs are stratified by score and by whether they are merged. The logit of each stratum's match rate has a Gaussian
prior around the model's own probability, correlated between strata, and audit labels are binomial observations of it.
"""

from dataclasses import dataclass

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.correction import FloatArray
from goldhub.matching.labels.fitting import to_probability
from goldhub.matching.labels.label_sets import AuditLabels, Labels
from goldhub.matching.labels.pool import PairPool

CONFIDENCE = 0.9
_SCORE_EDGES = np.array([-6.0, -4, -2.5, -1, 0, 1, 2.5, 5])  # log odds
_BAND_COUNT = len(_SCORE_EDGES) + 1
# Prior standard deviations of the model's error in logits: shared by all strata, by those with the same merge status,
# and of one stratum.
SHARED_DEVIATION, STATUS_DEVIATION, STRATUM_DEVIATION = 0.8, 0.8, 0.7
_RATE_BOUNDS = {True: (0.6, 0.9995), False: (0.0005, 0.5)}  # by merge status: clustering is evidence too
# Matches that are not even candidates, for each match among the candidates that is missed: a log-normal prior.
UNSEEN_MEDIAN, UNSEEN_DEVIATION = 0.4, 1.5
_DRAW_COUNT = 4000


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.1%} ({self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class AccuracyEstimate:
    precision: Interval
    recall: Interval
    audit_label_count: int

    @property
    def basis(self) -> str:
        if self.audit_label_count:
            return f"a stratified audit sample of {self.audit_label_count:,} labelled pairs"
        return "the model's own probabilities, which no audit has checked"


@dataclass(frozen=True)
class StratifiedPairs:
    pool: PairPool
    strata: IntArray  # of each pair of the pool
    is_unlabelled: BoolArray
    known_match_weights: FloatArray  # labelled matches that are separate, and those that are merged
    rates: FloatArray  # posterior draws of the match rates, shape [draw, stratum]
    audit_counts: IntArray  # by stratum

    def sum_by_stratum(self, values: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(self.strata, values * self.is_unlabelled, 2 * _BAND_COUNT)


def stratify_pairs(pool: PairPool, log_odds: FloatArray, labels: Labels, audit: AuditLabels) -> StratifiedPairs:
    """Return the strata of `pool` by `log_odds`, with posterior match rates. `labels` include those of the `audit`."""
    bands = np.searchsorted(_SCORE_EDGES, log_odds)
    strata = bands + _BAND_COUNT * pool.is_merged
    label_indexes = pool.find_pairs(labels.pairs)
    is_unlabelled = np.ones(len(strata), bool)
    is_unlabelled[label_indexes[label_indexes >= 0]] = False
    matches = label_indexes[(label_indexes >= 0) & labels.is_match]
    known_match_weights = np.bincount(pool.is_merged[matches], pool.weights[matches], 2)

    audit_indexes = pool.find_pairs(audit.labels.pairs)
    audit_strata = (bands[audit_indexes[audit_indexes >= 0]]) + _BAND_COUNT * audit.was_merged[audit_indexes >= 0]
    audit_counts = np.bincount(audit_strata, minlength=2 * _BAND_COUNT)
    match_counts = np.bincount(audit_strata, audit.labels.is_match[audit_indexes >= 0], 2 * _BAND_COUNT)
    mean_probabilities = (np.bincount(bands, to_probability(log_odds), _BAND_COUNT) + 0.5e-6) / (
        np.bincount(bands, minlength=_BAND_COUNT) + 1e-6
    )
    prior_rates = np.concatenate([mean_probabilities.clip(*_RATE_BOUNDS[status]) for status in (False, True)])
    rates = _draw_rates(prior_rates, audit_counts, match_counts)
    return StratifiedPairs(pool, strata, is_unlabelled, known_match_weights, rates, audit_counts)


def _draw_rates(prior_rates: FloatArray, counts: IntArray, match_counts: FloatArray) -> FloatArray:
    """Return posterior draws, by importance resampling from the Laplace approximation."""
    status, identity = np.arange(2 * _BAND_COUNT) // _BAND_COUNT, np.eye(2 * _BAND_COUNT)
    prior_precision = np.linalg.inv(
        SHARED_DEVIATION**2 + STATUS_DEVIATION**2 * (status[:, None] == status) + STRATUM_DEVIATION**2 * identity
    )
    mode = prior_mean = np.log(prior_rates / (1 - prior_rates))
    for _ in range(100):  # Newton's method, with bounded steps
        rates = 1 / (1 + np.exp(-mode))
        precision = prior_precision + np.diag(counts * rates * (1 - rates))
        gradient = match_counts - counts * rates - prior_precision @ (mode - prior_mean)
        mode = mode + np.linalg.solve(precision, gradient).clip(-0.5, 0.5)
    random = np.random.default_rng(0)
    noise = random.standard_normal((_DRAW_COUNT, len(mode)))
    logits = mode + noise @ np.linalg.cholesky(np.linalg.inv(precision)).T
    log_weights = (
        logits @ match_counts
        - np.logaddexp(0, logits) @ counts
        - np.einsum("ds,ds->d", (logits - prior_mean) @ prior_precision, logits - prior_mean) / 2
        + (noise**2).sum(axis=1) / 2
    )
    weights = np.exp(log_weights - log_weights.max())
    return 1 / (1 + np.exp(-logits[random.choice(_DRAW_COUNT, _DRAW_COUNT, p=weights / weights.sum())]))


def estimate_accuracy(stratified: StratifiedPairs) -> AccuracyEstimate:
    """Return CONFIDENCE intervals. As with a truth file, a ratio of no pairs is 1."""
    pool, random = stratified.pool, np.random.default_rng(0)
    pair_counts, totals = stratified.sum_by_stratum(pool.weights > 0), stratified.sum_by_stratum(pool.weights)
    sampled_counts = np.broadcast_to(pair_counts.astype(np.int64), stratified.rates.shape)
    if pool.is_sample:
        sampled_counts = random.poisson(sampled_counts)
    mean_weights = totals / np.maximum(pair_counts, 1)
    matches = random.binomial(sampled_counts, stratified.rates) * mean_weights
    missed = matches[:, :_BAND_COUNT].sum(axis=1) + stratified.known_match_weights[0]
    missed *= 1 + random.lognormal(np.log(UNSEEN_MEDIAN), UNSEEN_DEVIATION, len(missed))
    found = matches[:, _BAND_COUNT:].sum(axis=1) + stratified.known_match_weights[1]
    merged = (sampled_counts * mean_weights)[:, _BAND_COUNT:].sum(axis=1)
    merged += pool.weights[pool.is_merged & ~stratified.is_unlabelled].sum()
    return AccuracyEstimate(
        _summarize_ratio(found, merged), _summarize_ratio(found, found + missed), int(stratified.audit_counts.sum())
    )


def _summarize_ratio(numerators: FloatArray, denominators: FloatArray) -> Interval:
    ratios = np.divide(numerators, denominators, out=np.ones(len(numerators)), where=denominators > 0)
    low, median, high = np.quantile(ratios, [(1 - CONFIDENCE) / 2, 0.5, (1 + CONFIDENCE) / 2]).tolist()
    # Rounded outwards, since finitely many labels never establish more digits.
    return Interval(round(median, 3), float(np.floor(low * 1000) / 1000), min(float(np.ceil(high * 1000) / 1000), 1.0))


def select_audit_sample(stratified: StratifiedPairs, is_excluded: BoolArray, size: int) -> IntArray:
    """Return the indexes in the pool of up to `size` pairs, by Neyman allocation and at random within each stratum."""
    pool, rates = stratified.pool, stratified.rates.mean(axis=0)
    available = np.flatnonzero(stratified.is_unlabelled & ~is_excluded & (pool.weights > 0))
    strata = stratified.strata[available]
    remaining_counts = np.bincount(strata, minlength=2 * _BAND_COUNT)
    deviations = stratified.sum_by_stratum(pool.weights) * np.sqrt(rates * (1 - rates))
    # Half of the sample is for precision and half for recall, or the many improbable pairs would take it all.
    deviations = (deviations.reshape(2, -1) / (deviations.reshape(2, -1).sum(axis=1, keepdims=True) + 1e-9)).ravel()
    counts, order = stratified.audit_counts.copy(), []
    for _ in range(min(size, len(available))):
        stratum = int(np.argmax(np.where(remaining_counts > 0, deviations / (counts + 0.5), -1)))
        counts[stratum] += 1
        remaining_counts[stratum] -= 1
        order.append(stratum)
    # In proportion to weight, and independent of the label queue's use of the same random values.
    keys = -np.log(pool.random_values[available] * 4096 % 1 + 1e-300) / pool.weights[available]
    members = {
        stratum: iter(available[strata == stratum][np.argsort(keys[strata == stratum])]) for stratum in set(order)
    }
    return np.array([next(members[stratum]) for stratum in order], np.int64)
