"""The entities that are most likely to be wrong."""

from dataclasses import dataclass

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.matching.correction import FloatArray
from goldhub.matching.labels.fitting import to_probability
from goldhub.matching.labels.label_sets import Labels
from goldhub.matching.labels.pool import PairPool

_MAX_BRIDGE_PROBABILITY = 0.8
_MAX_BRIDGE_SEARCH_COUNT = 300  # clusters, by their expected number of false pairs
_MIN_UNUSUAL_SIZE, _UNUSUAL_SIZE_FACTOR = 10, 3  # times the 90th percentile of the clusters with several records


@dataclass(frozen=True)
class Suspect:
    row: int  # of one of its records, in the pool
    record_count: int
    reasons: list[str]  # they hold no record values


def list_suspects(pool: PairPool, log_odds: FloatArray, labels: Labels, limit: int) -> list[Suspect]:
    """Return up to `limit` clusters with a weak bridge, conflicting identifiers or an unusual size, worst first."""
    cluster, pairs, probabilities = pool.cluster, pool.scored.pairs, to_probability(log_odds)
    confirmed = pool.find_pairs(labels.pairs[labels.is_match])
    probabilities[confirmed[confirmed >= 0]] = 1
    merged = np.flatnonzero(pool.is_merged)
    pair_clusters, sizes = cluster[pairs[merged, 0]], np.bincount(cluster, minlength=len(cluster))
    false_pairs = np.bincount(pair_clusters, 1 - probabilities[merged], len(cluster))
    reasons: dict[int, list[str]] = {}
    for label in np.argsort(-false_pairs, kind="stable")[
        : min(_MAX_BRIDGE_SEARCH_COUNT, np.count_nonzero(false_pairs))
    ].tolist():
        links = merged[pair_clusters == label]
        if (bridge := _find_weakest_bridge(pairs[links], probabilities[links])) < _MAX_BRIDGE_PROBABILITY:
            reasons[label] = [f"its parts are joined by a link of only {bridge:.0%}"]
    for name, codes in pool.identifier_codes.items():
        value_clusters = np.unique(np.stack([cluster, codes], axis=1)[codes >= 0], axis=0)[:, 0]
        value_counts = np.bincount(value_clusters, minlength=len(cluster))
        for label in np.flatnonzero(value_counts > 1).tolist():
            reasons.setdefault(label, []).append(f"it has {value_counts[label]} different values of {name}")
    if (sizes > 1).any():
        usual_size = int(np.quantile(sizes[sizes > 1], 0.9, method="lower"))
        for label in np.flatnonzero(sizes >= max(_MIN_UNUSUAL_SIZE, _UNUSUAL_SIZE_FACTOR * usual_size)).tolist():
            reasons.setdefault(label, []).append(f"it is unusually large: 9 in 10 have at most {usual_size} records")
    worst = sorted(reasons, key=lambda label: (-len(reasons[label]), -false_pairs[label], label))[:limit]
    return [Suspect(int(np.argmax(cluster == label)), int(sizes[label]), reasons[label]) for label in worst]


def _find_weakest_bridge(pairs: IntArray, probabilities: FloatArray) -> float:
    """Return the lowest probability in the maximum spanning forest of `pairs`, by Kruskal's algorithm."""
    nodes = np.unique(pairs, return_inverse=True)[1].reshape(-1, 2)
    group, weakest = np.arange(nodes.max() + 1), 1.0
    for index in np.argsort(-probabilities).tolist():
        left, right = group[nodes[index]]
        if left != right:
            group[group == right], weakest = left, float(probabilities[index])
    return weakest
