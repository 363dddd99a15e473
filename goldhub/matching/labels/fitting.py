"""Fit a `Correction` to labels by Bayesian logistic regression, with the unlabelled model as the prior mean.

Each label is assumed wrong with a small probability, so that one which contradicts the others has little influence.
"""

from dataclasses import dataclass

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.matching.correction import Correction, FloatArray, ScoredPairs
from goldhub.matching.labels.label_sets import Labels

LABEL_ERROR_RATE = 0.03
# Prior standard deviations.
INTERCEPT_DEVIATION, SLOPE_DEVIATION, WEIGHT_DEVIATION = 1.2, 0.25, 1.4
_MIN_SLOPE = 0.1  # labels never reverse the order of the unlabelled model
_MAX_ITERATIONS, _TOLERANCE = 60, 3e-3
_MAX_SUPPORT, _MERGED_MARGIN, _REJECTED_LOG_ODDS = 4.0, 0.5, -1.5  # see `compute_context_offsets`


@dataclass(frozen=True)
class Posterior:
    """The Laplace approximation of the posterior over (intercept, slope - 1, feature weights)."""

    mean: FloatArray
    covariance: FloatArray

    @property
    def correction(self) -> Correction:
        intercept, slope_change, *weights = self.mean.tolist()
        return Correction(np.array(weights, np.float32), intercept, max(1 + slope_change, _MIN_SLOPE))


def to_probability(log_odds: FloatArray) -> FloatArray:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def build_design_matrix(scored: ScoredPairs) -> FloatArray:
    """Return the derivative of each pair's log odds by each parameter of the posterior."""
    return np.column_stack([np.ones(len(scored)), scored.log_odds, scored.features])


def compute_context_offsets(scored: ScoredPairs, cluster: IntArray) -> FloatArray:
    """Return the log odds that the other records of its clusters add to each pair, under the unlabelled model.

    A weak pair that strong links have merged anyway is no error of the model, nor is a strong pair that the comparison
    of two clusters has rejected. Without these offsets, their labels would move the scores of all similar pairs.
    """
    sizes, log_odds = np.bincount(cluster, minlength=1)[cluster[scored.pairs]], scored.log_odds
    is_merged = np.equal(*cluster[scored.pairs].T)
    best_links = np.zeros(len(cluster))
    np.maximum.at(best_links, scored.pairs[is_merged].ravel(), np.repeat(log_odds[is_merged], 2))
    support = np.minimum(best_links[scored.pairs].min(axis=1), _MAX_SUPPORT) + _MERGED_MARGIN
    return np.where(
        is_merged,
        (support - log_odds).clip(min=0) * (sizes[:, 0] > 2),
        (_REJECTED_LOG_ODDS - log_odds).clip(max=0) * (sizes.sum(axis=1) > 2),
    )


def fit_posterior(
    labelled: ScoredPairs, context_offsets: FloatArray, labels: Labels, centre: FloatArray | None = None
) -> Posterior:
    """Return the posterior given the `labels` of the pairs `labelled`. With no labels, it is the prior.

    The intercept's prior applies at the features `centre`, by default the mean of the labelled pairs.
    """
    design, weights, sign = build_design_matrix(labelled), labels.weights, np.where(labels.is_match, 1, -1)
    deviations = np.array([INTERCEPT_DEVIATION, SLOPE_DEVIATION, *[WEIGHT_DEVIATION] * labelled.features.shape[1]])
    centring = np.eye(len(deviations))
    centring[0, 2:] = np.average(labelled.features, axis=0, weights=weights) if centre is None else centre
    prior_precision, mean = centring.T * deviations**-2 @ centring, np.zeros(len(deviations))
    # First trust every label: the robust objective has a local optimum in which a confident model ignores them all.
    for error_rate in (0, LABEL_ERROR_RATE):
        for _ in range(_MAX_ITERATIONS):
            log_odds = labelled.log_odds + context_offsets + design @ mean
            agreement = to_probability(sign * log_odds)
            is_correct = (1 - error_rate) * agreement / ((1 - error_rate) * agreement + error_rate * (1 - agreement))
            gradient = design.T @ (weights * sign * (is_correct - agreement)) - prior_precision @ mean
            # The curvature of the quadratic bound of Jaakkola and Jordan (2000), with which every step is an ascent.
            margin = np.abs(log_odds) + 1e-6
            curvature = weights * np.tanh(margin / 2) / (2 * margin)
            step = np.linalg.solve(prior_precision + design.T * curvature @ design, gradient)
            mean += step
            if np.abs(step).max() < _TOLERANCE:
                break
    return Posterior(mean, np.linalg.inv(prior_precision + design.T * (weights * agreement * (1 - agreement)) @ design))
