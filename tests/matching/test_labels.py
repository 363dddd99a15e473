"""The correction, the label queue and the accuracy estimate, on simulated pairs with a known truth."""

import numpy as np
import pyarrow as pa
import pytest

from goldhub.matching.auto.description import ColumnSummary
from goldhub.matching.correction import ScoredPairs
from goldhub.matching.diagnostics import diagnose_result
from goldhub.matching.labels.analysis import LabelAnalysis
from goldhub.matching.labels.label_sets import NO_LABELS, AuditLabels, Labels
from goldhub.matching.labels.pool import PairPool, compute_pair_weights, list_cluster_pairs


def build_pool(log_odds, features, seed=0):
    """Return a pool of pairs that share no record, merged where `log_odds` is positive."""
    pairs = np.arange(2 * len(log_odds)).reshape(-1, 2)
    cluster = np.where(log_odds[:, None] > 0, pairs[:, :1], pairs).ravel()
    ids = np.random.default_rng(seed).integers(-(2**63), 2**63, len(cluster))
    return PairPool(
        ids,
        cluster,
        ScoredPairs(pairs, log_odds, features.astype(np.float32)),
        np.ones(len(pairs)),
        np.zeros(len(pairs)),
    )


def build_labels(pool, indexes, is_match):
    return Labels(pool.scored.pairs[indexes], is_match[indexes], np.ones(len(indexes)))


def answer_queue(pool, answers, label_count):
    analysis, indexes = LabelAnalysis(pool, NO_LABELS), np.empty(0, np.int64)
    while len(indexes) < label_count:
        indexes = np.append(indexes, analysis.select_queue(20))
        analysis = LabelAnalysis(pool, build_labels(pool, indexes, answers))
    assert len(set(indexes)) == len(indexes)
    return analysis


@pytest.mark.parametrize(("wrong_share", "min_accuracy"), [(0, 0.95), (0.05, 0.9)])
def test_labels_teach_that_one_feature_separates_entities(wrong_share, min_accuracy):
    random = np.random.default_rng(1)
    log_odds, features = random.normal(0, 4, 3000), random.random((3000, 10)) < 0.3
    is_match = (log_odds > 0) & ~features[:, 0]
    assert ((log_odds > 0) == is_match).mean() < 0.87
    analysis = answer_queue(build_pool(log_odds, features), is_match ^ (random.random(3000) < wrong_share), 100)
    assert ((analysis.log_odds > 0) == is_match).mean() > min_accuracy


def test_the_queue_of_a_confidently_wrong_model_is_full_and_has_merged_pairs():
    log_odds = np.repeat([12.0, -12.0], [100, 900])
    queue = LabelAnalysis(pool := build_pool(log_odds, np.ones((1000, 3))), NO_LABELS).select_queue(30)
    assert len(set(queue)) == 30
    assert pool.is_merged[queue].sum() >= 3 <= (~pool.is_merged[queue]).sum()


def test_an_audit_corrects_the_estimate_of_an_overconfident_model():
    covered_count = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        log_odds = random.normal(-2, 4, 5000)
        is_match = random.random(5000) < 1 / (1 + np.exp(1 - 0.6 * log_odds))
        pool = build_pool(log_odds, np.zeros((5000, 1)), seed)
        prior_analysis = LabelAnalysis(pool, NO_LABELS)
        sample = prior_analysis.select_audit_sample(200)
        audit = AuditLabels(build_labels(pool, sample, is_match), pool.is_merged[sample])
        prior, audited = prior_analysis.estimate_accuracy(), LabelAnalysis(pool, NO_LABELS, audit).estimate_accuracy()
        precision, recall = is_match[pool.is_merged].mean(), pool.is_merged[is_match].mean()
        assert abs(audited.precision.estimate - precision) < abs(prior.precision.estimate - precision)
        assert audited.precision.high - audited.precision.low < 0.2
        covered_count += audited.precision.low <= precision <= audited.precision.high
        covered_count += audited.recall.low <= recall <= audited.recall.high
    assert covered_count >= 32  # of 40, at a confidence of 90%


def test_the_sampled_pairs_of_a_large_cluster_represent_all_its_pairs():
    cluster = np.repeat([0, 300, 303], [300, 3, 1])
    pairs = list_cluster_pairs(np.random.default_rng(0).permutation(304), cluster)
    assert len(pairs) < 6000
    assert compute_pair_weights(pairs, cluster, pairs).sum() == pytest.approx(300 * 299 / 2 + 3)


def test_suspects_are_weak_bridges_and_conflicting_identifiers():
    pairs = np.array([[0, 1], [2, 3], [1, 2], [4, 5], [6, 7]])
    scored = ScoredPairs(pairs, np.array([9.0, 9, 0.4, 9, 9]), np.zeros((5, 1), np.float32))
    identifier_codes = {"vat": np.array([-1, -1, -1, -1, 0, 1, 2, 2])}
    pool = PairPool(
        np.arange(8), np.array([0, 0, 0, 0, 4, 4, 6, 6]), scored, np.ones(5), np.zeros(5), False, identifier_codes
    )
    assert {suspect.row: suspect.reasons for suspect in LabelAnalysis(pool, NO_LABELS).list_suspects()} == {
        0: ["its parts are joined by a link of only 60%"],
        4: ["it has 2 different values of vat"],
    }


def test_degenerate_results_are_reported_with_their_cause():
    rows = np.arange(200)
    table = pa.table({"title": [f"Film {row // 2}" for row in rows], "shop": [f"shop {row % 2}" for row in rows]})
    columns = [ColumnSummary(name, "name", None, 1, -1) for name in table.column_names]
    assert diagnose_result(table, rows // 2 * 2, columns) == []
    [warning] = diagnose_result(table, rows, columns)
    assert "100 pairs of records share a rare value of title, but 0 are merged. They differ in shop" in warning
    [warning] = diagnose_result(table, np.where(rows % 2, rows, 0), columns)
    assert "One entity has 100 of the 200 records. Most of them share one value of shop" in warning
    [warning] = diagnose_result(table, rows, [ColumnSummary("title", None, "by setting", 0, 0), columns[1]])
    assert warning.endswith("The column is ignored: by setting.")
