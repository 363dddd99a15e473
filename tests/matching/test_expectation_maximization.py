"""MAP-EM and the one-to-one constraint, against known parameters and exhaustive enumeration."""

from itertools import product

import numpy as np
import pytest

from goldhub.matching.auto.comparison_levels import DIFFERENT, LEVEL_COUNT, MISSING, SAME, TYPO
from goldhub.matching.auto.competition import apply_one_to_one_constraint
from goldhub.matching.auto.expectation_maximization import fit_mixture
from goldhub.matching.auto.scoring import to_probability
from goldhub.matching.auto.sources import RowSources

LEVELS = [SAME, TYPO, DIFFERENT]
M = np.array([[0.9, 0.08, 0.02], [0.7, 0.2, 0.1], [0.6, 0.1, 0.3], [0.85, 0.05, 0.1], [0.8, 0.15, 0.05]])
U = np.array([[0.02, 0.03, 0.95], [0.01, 0.04, 0.95], [0.1, 0.1, 0.8], [0.3, 0.05, 0.65], [0.05, 0.05, 0.9]])
MATCH_RATE = 0.15


def simulate_levels(pair_count):
    rng = np.random.default_rng(1)
    distributions = np.where((rng.random(pair_count) < MATCH_RATE)[:, None, None], M, U)
    indexes = (rng.random((pair_count, len(M), 1)) > distributions.cumsum(2)).sum(2)
    return np.where(rng.random(indexes.shape) < 0.1, MISSING, np.take(LEVELS, indexes)).astype(np.uint8)


def fit_levels(levels, **options):
    pseudo_counts = np.zeros((2, len(M), LEVEL_COUNT))
    pseudo_counts[:, :, LEVELS] = np.array([[2, 1, 1], [1, 1, 2]])[:, None]
    count = len(levels)
    return fit_mixture(levels, np.ones(count), np.zeros((count, 2)), pseudo_counts, np.ones(2), 100, **options)


def test_em_recovers_known_m_and_u_and_increases_its_objective():
    mixture = fit_levels(simulate_levels(40_000))
    assert mixture.level_probabilities[:, :, LEVELS] == pytest.approx(np.stack([M, U]), abs=0.02)
    assert mixture.class_weights[0] == pytest.approx(MATCH_RATE, abs=0.01)
    assert (np.diff(mixture.objectives) > 0).all() and 3 < len(mixture.objectives) < 100


def test_em_respects_an_upper_bound():
    bounds = np.ones((2, len(M), LEVEL_COUNT))
    bounds[0, 2, DIFFERENT] = 0.01
    m = fit_levels(simulate_levels(5_000), upper_bounds=bounds).level_probabilities[0, 2]
    assert (m[DIFFERENT], m[SAME:].sum()) == pytest.approx((0.01, 1))


@pytest.mark.parametrize("unique_sources", [(0, 1), (1,)])
def test_one_to_one_marginals_approximate_those_of_all_matchings(unique_sources):
    codes, pairs = np.array([0, 0, 1, 1]), np.array([[0, 2], [0, 3], [1, 3]])
    log_odds = np.array([2.0, 3.0, 1.0])
    sources = RowSources(codes, codes, np.where(np.isin(codes, unique_sources), codes, -1))
    expected, total = np.zeros(len(pairs)), 0.0
    for is_match in map(np.array, product([False, True], repeat=len(pairs))):
        if all(len({*pairs[is_match, 1 - source]}) == is_match.sum() for source in unique_sources):
            weight = 2 ** log_odds[is_match].sum()
            expected, total = expected + weight * is_match, total + weight
    actual = to_probability(apply_one_to_one_constraint(pairs, log_odds, sources, np.zeros((2, 2))))
    assert actual == pytest.approx(expected / total, abs=0.03)
