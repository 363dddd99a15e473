import numpy as np
import pyarrow as pa
import pytest

from goldhub.matching.clustering import compute_transitive_closure, find_connected_components, select_best_pairs
from goldhub.matching.interface import PAIRS_SCHEMA, Constraints


def compute_reference_closure(ids, links, cannot_link):
    groups = [{row} for row in range(len(ids))]
    for a, b, _ in sorted(links, key=lambda link: (-link[2], *sorted(ids[list(link[:2])]))):
        merged_group = groups[a] | groups[b]
        if not any(x in merged_group and y in merged_group for x, y in cannot_link):
            for row in merged_group:
                groups[row] = merged_group
    return [min(group, key=ids.__getitem__) for group in groups]


@pytest.mark.parametrize("seed", range(30))
def test_transitive_closure_equals_the_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(30) - 10
    left, right, score = rng.integers(0, 30, 40), rng.integers(0, 30, 40), rng.integers(0, 3, 40)
    cannot_link = rng.permutation(30)[: 2 * (seed % 8)].reshape(-1, 2)
    actual = compute_transitive_closure(ids, left, right, score.astype(float), Constraints(cannot_link=cannot_link))
    assert actual.tolist() == compute_reference_closure(ids, list(zip(left, right, score, strict=True)), cannot_link)


def test_constraints_connect_a_component():
    constraints = Constraints(must_link=np.array([[0, 1]]), cannot_link=np.array([[1, 2]]))
    assert find_connected_components(np.array([9, 8, 7, 6, 5]), np.array([3]), np.array([4]), constraints).tolist() == [
        2,
        2,
        2,
        4,
        4,
    ]


def test_two_clusters_get_one_review_pair_unless_cannot_link():
    links = [(0, 1, 0.9), (2, 0, 0.6), (2, 1, 0.7), (3, 0, 0.8)]
    pairs = pa.Table.from_pylist(
        [{"left": a, "right": b, "score": s, "label": "Review", "action": "notify"} for a, b, s in links],
        PAIRS_SCHEMA,
    )
    best = select_best_pairs(pairs, np.arange(4), np.array([0, 0, 2, 3]), Constraints(cannot_link=np.array([[1, 3]])))
    assert best.select(["left", "right", "score"]).to_pylist() == [{"left": 1, "right": 2, "score": 0.7}]
    assert select_best_pairs(PAIRS_SCHEMA.empty_table(), np.arange(4), np.arange(4)).schema == PAIRS_SCHEMA
