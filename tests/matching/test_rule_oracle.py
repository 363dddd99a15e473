"""Compare the rule matcher with a brute-force reference implementation that scores every pair."""

import random
import tracemalloc
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from metaphone import doublemetaphone
from rapidfuzz.distance import Levenshtein
from support.hub_fixtures import write_files
from support.rule_builders import (
    DICTIONARY_WORDS,
    LEXICONS,
    SYNONYMS,
    build_records,
    build_rule,
    build_rule_matcher,
    build_ruleset,
    build_thresholds,
)

from goldhub.matching.clustering import compute_transitive_closure, find_connected_components, select_best_pairs
from goldhub.matching.interface import PAIRS_SCHEMA, Constraints, Records
from goldhub.matching.rules import blocking, streaming_clustering
from goldhub.model.project import Project

VALUE_POOLS = {
    "name": ["Robert", "bob", "Rob", "Gary", "Gerry", "GARY", "Rachel", "Rupert", "", " "],
    "zip": ["22222", "22222-0000", "22222-1111", "222220000", "33333", "2222"],
    "code": ["1", "2", "3", "4", "5", "9"],
    "tags": ["a", "B", "b", "c", "d", "n/a"],
}
MODULE = """
def successor(values, rule, step):
    return [int(value) + 1 for value in values]

def greater(values, rule, step):
    return lambda others: int(others[0]) > int(values[0]) + 2
"""


def get_phonetic_codes(text):
    return set(doublemetaphone(text)) - {""}


def is_rule_match(spec, left, right):
    match_type = spec.get("algorithmFunction") or spec["matchType"]
    left, right = left.lower(), right.lower()
    return {
        "exact": lambda: left == right,
        "synonym": lambda: right in SYNONYMS.get(left, ()),
        "zip": lambda: right in (left, left[:5]) or left == right[:5],
        "doubleMetaphone": lambda: (
            right in DICTIONARY_WORDS
            and get_phonetic_codes(left) & get_phonetic_codes(right)
            and Levenshtein.distance(left, right) <= 2
        ),
        "successor": lambda: int(right) == int(left) + 1,
        "greater": lambda: int(right) > int(left) + 2,
    }[match_type]()


def is_phonetic_match(spec, left, right):
    left, right = (text.translate(str.maketrans("0123456789", "abcdfghlmn")) for text in (left, right))
    return get_phonetic_codes(left) & get_phonetic_codes(right) or left.lower() == right.lower()


def score_directed_pair(rulesets, left, right):
    def get_values(record, spec):
        raw_values = record[spec["entityPropertyPath"]]
        raw_values = raw_values if isinstance(raw_values, list) else [raw_values]
        excluded = ["n/a", "Gary"] if spec.get("exclusionLists") else []
        return [value for value in raw_values if value and value.strip() and value not in excluded]

    def is_ruleset_match(specs, predicate):
        return all(
            any(
                predicate(rule_spec, left_value, right_value)
                for left_value in get_values(left, rule_spec)
                for right_value in get_values(right, rule_spec)
            )
            for rule_spec in specs
        )

    return sum(
        -candidate_ruleset["weight"] if candidate_ruleset["reduce"] else candidate_ruleset["weight"]
        for candidate_ruleset in rulesets
        if is_ruleset_match(candidate_ruleset["matchRules"], is_rule_match)
        or (candidate_ruleset["fuzzyMatch"] and is_ruleset_match(candidate_ruleset["matchRules"], is_phonetic_match))
    )


def generate_random_case(rng):
    def generate_rule():
        rule_spec = rng.choice(
            [
                *(build_rule(path) for path in VALUE_POOLS),
                build_rule("name", "synonym", thesaurusURI="/thesaurus.xml"),
                build_rule("name", "doubleMetaphone", dictionaryURI="/dictionary.xml", distanceThreshold=50),
                build_rule("zip", "zip"),
                *(
                    build_rule("code", "custom") | {"algorithmModulePath": "/m.sjs", "algorithmFunction": name}
                    for name in ("successor", "greater")
                ),
            ]
        )
        return rule_spec | {"exclusionLists": ["junk"] * (rng.random() < 0.3)}

    def generate_record():
        record = {path: rng.choice([*pool, None]) for path, pool in VALUE_POOLS.items()}
        return record | {"tags": rng.choice([None, rng.sample(VALUE_POOLS["tags"], rng.randint(0, 2))])}

    rulesets = [
        build_ruleset(rng.randint(1, 10), *(generate_rule() for _ in range(rng.randint(1, 2))))
        | {"reduce": rng.random() < 0.2, "fuzzyMatch": rng.random() < 0.2}
        for _ in range(rng.randint(1, 9))
    ]
    scores = sorted(rng.sample(range(1, 2 * len(rulesets) + 6), 3))
    levels = dict(zip(rng.choice([("custom", "notify", "merge"), ("notify", "merge", "custom")]), scores, strict=True))
    return rulesets, levels, [generate_record() for _ in range(rng.randint(0, 24))]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules")
    junk = {"name": "junk", "values": ["n/a", "Gary"]}
    files = {"src/main/ml-modules/root/m.py": MODULE + "def act(uri, matches, options): pass"}
    write_files(root, files | {"exclusionLists/junk.exclusionList.json": junk})
    return Project(root)


@pytest.mark.parametrize("seed", range(60))
def test_rule_matcher_equals_brute_force_scoring(project, monkeypatch, seed):
    rng = random.Random(seed)
    rulesets, levels, rows = generate_random_case(rng)
    monkeypatch.setattr(blocking, "MAX_BLOCKING_RULES", rng.choice([1, 4, 24]))
    monkeypatch.setattr(streaming_clustering, "MAX_BUFFERED_LINKS", rng.choice([2, 1000]))
    monkeypatch.setattr(streaming_clustering, "MAX_REVIEW_PAIRS", 100)
    ids = np.array(rng.sample(range(-99, 99), len(rows)), np.int64)
    focus = np.array([seed % 3 > 0 or rng.random() < 0.5 for _ in rows], bool)
    passes_filter = [seed % 4 > 0 or rng.random() < 0.6 for _ in rows]
    table = build_records(rows, VALUE_POOLS).table.append_column(
        "$filter", pa.array(["y" if p else None for p in passes_filter])
    )
    records = Records(table, ids, focus)
    query = {} if seed % 4 else {"filterQuery": "cts.collectionQuery('x')"}
    matcher = build_rule_matcher(rulesets, build_thresholds(**levels), project, LEXICONS, **query)

    expected = []
    for a, b in combinations(range(len(rows)), 2):
        score = max(
            [score_directed_pair(rulesets, rows[x], rows[y]) for x, y in ((a, b), (b, a)) if passes_filter[y]],
            default=0,
        )
        reached_actions = [action for action, min_score in levels.items() if score >= min_score]
        if reached_actions and (focus[a] or focus[b]):
            expected.append(
                {"left": a, "right": b, "score": score, "label": reached_actions[-1], "action": reached_actions[-1]}
            )

    links = matcher.find_links(records, np.ones(len(rows), bool)).to_pylist()
    assert [link for link in links if link["left"] < link["right"]] == expected
    assert len(links) == 2 * len(expected)

    stored, probes = matcher.compute_stored_keys(records), matcher.compute_probe_keys(records)
    for link in links:
        assert set(probes.hashes[probes.rows == link["left"]]) & set(stored.hashes[stored.rows == link["right"]])
    for link in expected[:3]:
        explanation = matcher.explain(records, link["left"], link["right"])
        assert (explanation.score, explanation.action) == (link["score"], link["action"])

    constrained_pairs = np.array(rng.sample(range(len(rows)), len(rows) // 6 * 2), np.int64).reshape(-1, 2)
    constraints = Constraints(constrained_pairs[:1], constrained_pairs[1:])
    all_pairs = pa.Table.from_pylist(expected, PAIRS_SCHEMA)
    merges = pa.Table.from_pylist([link for link in expected if link["action"] == "merge"], PAIRS_SCHEMA)
    cluster = compute_transitive_closure(
        ids, *(merges[name].to_numpy() for name in ("left", "right", "score")), constraints
    )
    resolution = matcher.resolve(records, constraints)
    assert resolution.cluster.tolist() == cluster.tolist()
    endpoints = (all_pairs[name].to_numpy() for name in ("left", "right"))
    assert resolution.component.tolist() == find_connected_components(ids, *endpoints, constraints).tolist()
    assert resolution.pairs.to_pylist() == select_best_pairs(all_pairs, ids, cluster, constraints).to_pylist()


def measure_peak_mib(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_5000_records_with_one_key_are_one_entity_without_quadratic_memory():
    matcher = build_rule_matcher([build_ruleset(10, build_rule("name"))], build_thresholds(merge=10))
    resolution, peak = measure_peak_mib(lambda: matcher.resolve(build_records([{"name": "Smith"}] * 5000)))
    assert set(resolution.cluster) == {0}
    assert peak < 100  # the 12.5M pairs alone would take 200 MiB


def test_oversized_block_keeps_each_records_strongest_pairs_and_reports_it():
    rows = [{"name": "Smith", "zip": str(number // 2)} for number in range(5000)]
    matcher = build_rule_matcher(
        [build_ruleset(10, build_rule("name")), build_ruleset(1, build_rule("zip"))],
        build_thresholds(notify=10, merge=20),
    )
    resolution, peak = measure_peak_mib(lambda: matcher.resolve(build_records(rows)))
    assert peak < 150
    assert resolution.pairs["score"].to_pylist().count(11) == 2500
    assert len(resolution.pairs) <= 10 * 5000
    assert set(resolution.component) == {0}
    assert resolution.notes[0].startswith("5,000 entities have 10 or more possible matches")


def test_retained_pairs_do_not_depend_on_row_order_or_batches(monkeypatch):
    rows = [{"name": "Smith", "zip": str(number % 7)} for number in range(60)]
    rulesets = [build_ruleset(10, build_rule("name")), build_ruleset(10, build_rule("zip"))]
    matcher, records = build_rule_matcher(rulesets, build_thresholds(notify=10)), build_records(rows)
    first = matcher.resolve(records).pairs
    monkeypatch.setattr(streaming_clustering, "MAX_BUFFERED_LINKS", 1)
    order = np.random.default_rng(1).permutation(60)
    second = matcher.resolve(Records(records.table.take(order), records.ids[order])).pairs
    for side in ("left", "right"):
        assert order[second[side].to_numpy()].tolist() == first[side].to_pylist()
