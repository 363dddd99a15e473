"""Choose the unlabelled pairs that would teach the correction most."""

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.correction import FloatArray
from goldhub.matching.labels.fitting import Posterior, build_design_matrix, to_probability
from goldhub.matching.labels.pool import PairPool

# The strategy of each position, repeated. Only "uncertain" trusts the model: the others find its confident errors.
_STRATEGIES = (*["uncertain"] * 2, "merged", *["uncertain"] * 4, "merged", "uncertain", "random")
_SHORTLIST_SIZE = 1500  # uncertain pairs
_IMPACT_EXPONENT = 0.25  # of the number of record pairs that merging two clusters would add
_REPEAT_PENALTY = 0.1  # the factor for a pair with a record of an earlier pick


def select_label_queue(
    pool: PairPool, posterior: Posterior, log_odds: FloatArray, is_excluded: BoolArray, size: int, label_count: int
) -> IntArray:
    """Return the indexes in `pool` of up to `size` pairs to label. `label_count` labels precede them.

    An uncertain pair is one whose label has the greatest expected information about the correction. After each pick the
    covariance is updated as if it had been labelled, so the next pick is of another type of pair.
    """
    available = np.flatnonzero(~is_excluded)
    log_odds = log_odds[available]
    noise = pool.random_values[available]
    probability, is_merged = to_probability(log_odds), pool.is_merged[available]
    sizes = np.bincount(pool.cluster, minlength=1)[pool.cluster]
    impact = np.where(is_merged, 1, sizes[pool.scored.pairs[available]].prod(axis=1)) ** _IMPACT_EXPONENT
    # Exponential noise turns a ranking into weighted sampling without replacement (Efraimidis and Spirakis, 2006).
    exponential_noise = -np.log(noise)
    uncertainty = np.sqrt(probability * (1 - probability)) * impact / exponential_noise
    merged_priority = np.sqrt(1 - probability) * is_merged / exponential_noise
    random_priority = np.sqrt(probability.clip(max=0.5)) / exponential_noise
    counts = (
        (uncertainty, _SHORTLIST_SIZE),
        (merged_priority, _SHORTLIST_SIZE // 10),
        (random_priority, _SHORTLIST_SIZE // 10),
    )
    shortlist = np.unique(np.concatenate([_find_largest(priority, count + size) for priority, count in counts]))
    shortlist = shortlist[np.argsort(noise[shortlist])]  # so that ties do not depend on row order
    scored = pool.scored.take(available[shortlist])
    design, covariance = build_design_matrix(scored), posterior.covariance.copy()
    variance = np.einsum("pf,pf->p", design @ covariance, design)
    clusters, penalty = pool.cluster[scored.pairs], np.ones(len(shortlist))
    picks: list[int] = []
    for position in range(label_count, label_count + min(size, len(shortlist))):
        # The posterior predictive probability, by MacKay's approximation (1992).
        probability = to_probability(log_odds[shortlist] / np.sqrt(1 + np.pi * variance / 8))
        curvature = probability * (1 - probability)
        priority = {
            "uncertain": curvature * variance / (1 + curvature * variance) * impact[shortlist],
            "merged": merged_priority[shortlist],
            "random": random_priority[shortlist],
        }[_STRATEGIES[position % len(_STRATEGIES)]] * penalty
        priority[picks] = -1
        picks.append(pick := int(np.argmax(priority)))
        direction = covariance @ design[pick]
        gain = curvature[pick] / (1 + curvature[pick] * variance[pick])
        covariance -= gain * np.outer(direction, direction)
        variance = (variance - gain * (design @ direction) ** 2).clip(0)
        penalty[np.isin(clusters, clusters[pick]).any(axis=1)] *= _REPEAT_PENALTY
    return available[shortlist[picks]]


def _find_largest(values: np.ndarray, count: int) -> IntArray:
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
