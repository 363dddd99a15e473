"""MAP estimation of a latent class model over comparison vectors, by expectation maximisation (EM).

This is the model of Fellegi and Sunter (1969) with any number of classes. Class k has a weight pi[k] and, for each
column c, a distribution theta[k, c] over comparison levels: m for matches, u for non-matches. EM maximises

    sum_i weight[i] * log(sum_k pi[k] * exp(offset[i, k]) * prod_c theta[k, c, level[i, c]])
        + sum(pseudo_counts * log(theta)) + sum(class_pseudo_counts * log(pi))

Missing levels are left out of the product. `offset` holds the evidence that is not being estimated.
"""

from typing import NamedTuple

import numpy as np

from goldhub.common.kernels import njit_no_alloc
from goldhub.matching.auto.comparison_levels import MISSING, SAME
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.value_encoding import ByteArray

_TOLERANCE = 1e-4  # the gain of the objective at which EM stops, in nats per unit of pair weight
_MIN_RESPONSIBILITY = 1e-5  # smaller ones are not counted
_MIN_COUNT = 1e-12


class Mixture(NamedTuple):
    class_weights: FloatArray  # pi
    level_probabilities: FloatArray  # theta: [class, column, level]
    responsibilities: FloatArray  # [pair, class]: posterior probabilities
    objectives: list[float]  # the objective after each iteration


def fit_mixture(
    levels: ByteArray,
    pair_weights: FloatArray,
    offsets: FloatArray,
    pseudo_counts: FloatArray,
    class_pseudo_counts: FloatArray,
    max_iterations: int,
    initial: tuple[FloatArray, FloatArray] | None = None,
    upper_bounds: FloatArray | None = None,
) -> Mixture:
    """Run EM from `initial` (pi, theta), or from the prior, until the objective converges or `max_iterations`.

    `levels` is [pair, column] and `pseudo_counts` is [class, column, level]. `offsets` is [pair, class] and may have
    more classes than `pseudo_counts`: the likelihood of each further class is its offset alone. Probability in excess
    of `upper_bounds` on theta moves to the level SAME.
    """
    class_weights, theta = initial or (class_pseudo_counts, normalize_levels(pseudo_counts))
    responsibilities, objectives = np.empty(offsets.shape), list[float]()
    while True:
        class_weights = class_weights / class_weights.sum()
        counts, log_theta, log_weights = np.zeros_like(theta), np.log(theta), np.log(class_weights)
        log_likelihood = _run_e_step(levels, pair_weights, offsets, log_weights, log_theta, responsibilities, counts)
        objectives.append(float(log_likelihood + (pseudo_counts * log_theta).sum() + class_pseudo_counts @ log_weights))
        has_converged = len(objectives) > 1 and objectives[-1] - objectives[-2] <= _TOLERANCE * pair_weights.sum()
        if has_converged or len(objectives) > max_iterations:
            return Mixture(class_weights, theta, responsibilities, objectives)
        theta = normalize_levels(counts + pseudo_counts)
        if upper_bounds is not None:
            excess = (theta - upper_bounds).clip(0)
            theta -= excess
            theta[..., SAME] += excess.sum(-1)
        class_weights = np.einsum("p,pk->k", pair_weights, responsibilities) + class_pseudo_counts


def normalize_levels(counts: FloatArray) -> FloatArray:
    """Return `counts` as distributions over the last axis. The missing level gets 1, so that it has no weight."""
    probabilities = counts.clip(_MIN_COUNT)
    probabilities[..., MISSING] = 0
    probabilities /= probabilities.sum(-1, keepdims=True)
    probabilities[..., MISSING] = 1
    return probabilities


@njit_no_alloc
def _run_e_step(
    levels: ByteArray,
    pair_weights: FloatArray,
    offsets: FloatArray,
    log_weights: FloatArray,
    log_theta: FloatArray,
    responsibilities: FloatArray,
    counts: FloatArray,
) -> float:
    """Fill `responsibilities`, add the expected level counts to `counts`, and return the log likelihood."""
    log_likelihood = 0.0
    for pair in range(len(levels)):
        posterior, max_score, total = responsibilities[pair], -np.inf, 0.0
        for latent in range(len(log_weights)):
            score = offsets[pair, latent] + log_weights[latent]
            for column in range(levels.shape[1] if latent < len(log_theta) else 0):
                score += log_theta[latent, column, levels[pair, column]]
            posterior[latent], max_score = score, max(max_score, score)
        for latent in range(len(log_weights)):
            posterior[latent] = np.exp(posterior[latent] - max_score)
            total += posterior[latent]
        log_likelihood += pair_weights[pair] * (max_score + np.log(total))
        for latent in range(len(log_weights)):
            posterior[latent] /= total
            if latent < len(log_theta) and posterior[latent] > _MIN_RESPONSIBILITY:
                for column in range(levels.shape[1]):
                    counts[latent, column, levels[pair, column]] += pair_weights[pair] * posterior[latent]
    return log_likelihood
