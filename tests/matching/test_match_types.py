"""The semantics of each match type, and the errors for invalid rules."""

import random
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.hub_fixtures import write_files
from support.rule_builders import (
    LEXICONS,
    build_records,
    build_rule,
    build_rule_matcher,
    build_ruleset,
    build_thresholds,
)

from goldhub.common.errors import ProjectError
from goldhub.matching.interface import Evidence
from goldhub.matching.rules import RuleMatcher
from goldhub.model.entity import Entity
from goldhub.model.match_settings import MatchSettings
from goldhub.model.project import Project

SHOP = Entity.parse(
    {
        "info": {"title": "Shop"},
        "definitions": {
            "Shop": {
                "properties": {
                    "v": {"datatype": "string"},
                    "price": {"datatype": "decimal"},
                    "site": {"$ref": "#/definitions/Site"},
                }
            },
            "Site": {"properties": {"zip": {"datatype": "string"}}},
        },
    }
)
SYNONYM = build_rule("v", "synonym", thesaurusURI="/thesaurus.xml")
OLD_SYNONYM = build_rule("v", "synonym", thesaurusURI="/thesaurus.xml", filter="<qualifier>old</qualifier>")
PHONETIC = build_rule("v", "doubleMetaphone", dictionaryURI="/dictionary.xml")
MERGE_THRESHOLDS = build_thresholds(merge=1)


def find_linked_pairs(matcher, rows):
    links = matcher.find_links(build_records(rows), np.ones(len(rows), bool)).to_pylist()
    return {(link["left"], link["right"]) for link in links if link["left"] < link["right"]}


def build_feature_rule(paths, name, minimum=1, **options):
    return build_rule(paths, "recordlinkage", **options) | {"feature": name, "minimum": minimum}


@pytest.mark.parametrize(
    ("spec", "a", "b", "matches"),
    [
        (build_rule("v"), "1 Main St.", " 1  MAIN st", True),
        (build_rule("v"), "O’Neil-Smith", "o'neil smith", True),
        (build_rule("v"), "Ærø Οδός é", "ÆRØ\xa0ΟΔΌΣ E\u0301", True),
        (build_rule("v"), "José", "Jose", False),
        (build_rule("v"), "1/11", "11/1", False),
        (build_rule("v"), "a.b@x.example", "a_b@x.example", False),
        (build_rule("v"), "-5", "5", False),
        (build_rule("v"), "B-", "B", False),
        (build_rule("v"), "-", "-", False),
        (build_rule("v"), "", "", False),
        (build_rule("v"), None, None, False),
        (build_rule("v"), ["a", "b"], ["c", None, "B"], True),
        (build_rule("price"), "10.50", "10.5", True),
        (build_rule("price"), "10.0", "10", True),
        (build_rule("price"), "100", "10", False),
        (SYNONYM, "Bob", "Robert", True),
        (SYNONYM, "Bob", "Bob", False),
        (OLD_SYNONYM, "Bob", "Robert", False),
        (OLD_SYNONYM, "rob", "Rupert", True),
        (PHONETIC, "Alexandra", "Alexandria", True),
        (PHONETIC, "Gary", "Gerry", True),
        (PHONETIC, "Rebecca", "Rachel", False),
        (PHONETIC, "Smith", "Smyth", False),
        (build_rule("v", "doubleMetaphone"), "Smith", "Smyth", True),
        (build_rule("v", "doubleMetaphone", distanceThreshold="25"), "Gary", "Gerry", False),
        (build_rule("v", "doubleMetaphone"), "Иван K", "Пётр K", False),
        (build_rule("v", "zip"), "22222", "22222-0000", True),
        (build_rule("v", "zip"), "22222-1111", "22222-0000", False),
    ],
)
def test_match_type_compares_two_values(spec, a, b, matches):
    matcher = build_rule_matcher([build_ruleset(1, spec)], MERGE_THRESHOLDS, documents=LEXICONS, entity=SHOP)
    assert bool(find_linked_pairs(matcher, [{spec["entityPropertyPath"]: value} for value in (a, b)])) == matches


def test_a_pair_is_explained_ruleset_by_ruleset():
    rulesets = [
        build_ruleset(0.1, build_rule("a")),
        build_ruleset(0.7, build_rule("a"), build_rule("b")),
        build_ruleset(5, build_rule("c")),
    ]
    matcher = build_rule_matcher(rulesets, build_thresholds(notify=0.8))
    records = build_records([{"a": "x", "b": "y", "c": "z"}, {}, {"a": "X", "b": "y"}])
    explanation = matcher.explain(records, 0, 2)
    assert explanation.evidence[1:] == [
        Evidence("a, b", "x; y", "X; y", "match", 0.7),
        Evidence("c", "z", None, "missing", 0),
    ]
    assert (explanation.score, explanation.action) == (0.8, "notify")
    assert matcher.resolve(records).pairs["score"].to_pylist() == [0.8]


def test_a_custom_action_gets_each_records_matches(tmp_path):
    module = "calls = []\ndef act(uri, matches, options): calls.append((uri, matches))"
    write_files(tmp_path, {"src/main/ml-modules/root/m.py": module})
    matcher = build_rule_matcher([build_ruleset(1, build_rule("v"))], build_thresholds(custom=1), Project(tmp_path))
    matcher.run_custom_actions(
        matcher.resolve(build_records([{"v": "x"}, {"v": "y"}, {"v": "x"}])).pairs, pa.array(["/a", "/b", "/c"])
    )
    match = {"uri": "/c", "score": 1, "threshold": "custom", "action": "custom"}
    assert Project(tmp_path).load_module("/m.sjs").calls == [("/a", [match])]


def test_legacy_match_options_are_equivalent():
    legacy = {
        "propertyDefs": {"property": [{"name": ["code"], "localname": ["zip"]}, {"name": "v", "localname": "v"}]},
        "scoring": {
            "add": [{"propertyName": "price", "weight": "200"}],
            "expand": [
                {
                    "propertyName": "v",
                    "algorithmRef": "thesaurus",
                    "thesaurus": "/thesaurus.xml",
                    "weight": "7",
                },
                {
                    "propertyName": "code",
                    "algorithmRef": "zip-match",
                    "zip": [{"weight": "2"}, {"weight": "3"}],
                },
            ],
            "reduce": [{"allMatch": {"property": ["price", "v"]}, "weight": "4"}],
        },
        "thresholds": {
            "threshold": [
                {"above": "10", "label": "Same", "action": "merge"},
                {"above": "1", "label": "Faint"},
            ]
        },
    }
    settings = MatchSettings.from_options({"matchOptions": legacy})
    assert [(parsed_ruleset.name, parsed_ruleset.weight) for parsed_ruleset in settings.rulesets] == [
        ("price - Exact", 200),
        ("v - Synonym", 7),
        ("code - Zip", 3),
        ("price, v - Reduce", -4),
    ]
    rows = [
        {"v": v, "site.zip": code, "price": None} for v, code in (("Robert", "22222"), ("Bob", "22222-1"), ("Bob", "1"))
    ]
    assert find_linked_pairs(RuleMatcher(settings, SHOP, None, LEXICONS.get), rows) == {(0, 1)}


def test_auto_matcher_is_used_when_configured_or_without_rules():
    rule_options = {"matchRulesets": [build_ruleset(1, build_rule("v"))]}
    assert [
        MatchSettings.from_options(options).auto for options in ({}, rule_options | {"matcher": "auto"}, rule_options)
    ] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (build_rule("prize"), 'ruleset 1: Shop has no property "prize". Did you mean "price"?'),
        (build_rule("site"), '"site" is structured'),
        (build_rule("v", "fuzzy"), "ruleset 1, rule 1: matchType must be one of"),
        (build_rule("v", "synonym"), "needs options.thesaurusURI"),
        (build_rule("v", "synonym", thesaurusURI="/t.xml"), "Save it as src/main/ml-data/t.xml"),
        (build_rule("v", "synonym", thesaurusURI="/dictionary.xml"), "has no <entry>"),
        (build_rule("v", "doubleMetaphone", dictionaryURI="/thesaurus.xml"), "must be a <dictionary>"),
        (build_rule("v") | {"exclusionLists": ["junk"]}, 'exclusionLists/ has no list "junk"'),
        (build_rule("v", "custom") | {"algorithmModulePath": "/a.xqy", "algorithmFunction": "f"}, "root/a.py"),
        (build_feature_rule("v", "Strnig"), 'Did you mean "String"?'),
        (build_feature_rule("v", "Geographic"), "Geographic failed: TypeError"),
    ],
)
def test_a_rule_that_cannot_run_is_never_skipped(spec, message):
    with pytest.raises(ProjectError) as error_info:
        build_rule_matcher([build_ruleset(1, spec)], MERGE_THRESHOLDS, documents=LEXICONS, entity=SHOP)
    assert message in str(error_info.value)


@pytest.fixture(scope="module")
def people():
    rng = random.Random(1)
    names = ["martha", "marhta", "dwayne", "duane", "dixon", "dickson", None]
    return [{"v": rng.choice(names), "zip": rng.choice(["22222", "22222-1", "33333", None])} for _ in range(30)]


def test_built_in_comparisons_agree_with_recordlinkage(people):
    from recordlinkage import Compare

    frame, pairs = pd.DataFrame(people), pd.MultiIndex.from_tuples(combinations(range(len(people)), 2))
    frame["area"] = frame["zip"].str[:5]
    expected = (
        Compare().exact("v", "v").exact("area", "area").string("v", "v", "jarowinkler", 0.9).compute(pairs, frame)
    )
    for column, spec in enumerate(
        [build_rule("v"), build_rule("zip", "zip"), build_feature_rule("v", "String", 0.9, method="jarowinkler")]
    ):
        assert find_linked_pairs(build_rule_matcher([build_ruleset(1, spec)], MERGE_THRESHOLDS), people) == set(
            pairs[expected[column] == 1]
        )


def test_an_indexer_limits_the_pairs_whatever_the_row_order(people):
    same_name = find_linked_pairs(build_rule_matcher([build_ruleset(1, build_rule("v"))], MERGE_THRESHOLDS), people)
    blocked = build_rule_matcher(
        [build_ruleset(1, build_rule("v"))],
        MERGE_THRESHOLDS,
        indexers=[{"indexer": "Block", "entityPropertyPath": "zip"}],
    )
    assert find_linked_pairs(blocked, people) == {
        (a, b) for a, b in same_name if people[a]["zip"] == people[b]["zip"] is not None
    }
    assert not blocked.supports_incremental
    window = {"indexer": "SortedNeighbourhood", "entityPropertyPath": "v", "options": {"window": 3}}
    assert (
        find_linked_pairs(
            build_rule_matcher([build_ruleset(1, build_rule("v"))], MERGE_THRESHOLDS, indexers=[window]), people
        )
        == same_name
    )


def test_subclasses_of_recordlinkage_come_from_the_projects_modules(tmp_path):
    module = """
import pandas as pd
from recordlinkage.base import BaseCompareFeature, BaseIndexAlgorithm

class Swapped(BaseCompareFeature):
    def _compute_vectorized(self, first, last, other_first, other_last):
        return (first == other_last) & (last == other_first)

class Neighbours(BaseIndexAlgorithm):
    def _dedup_index(self, frame):
        return pd.MultiIndex.from_arrays([frame.index[1:], frame.index[:-1]])
"""
    write_files(tmp_path, {"src/main/ml-modules/root/own.py": module})
    module_options = {"algorithmModulePath": "/own.py"}
    rulesets, rows = (
        [build_ruleset(1, build_feature_rule(["a", "b"], "Swapped") | module_options)],
        [{"a": a, "b": b} for a, b in ("xy", "yx", "yx")],
    )
    assert find_linked_pairs(build_rule_matcher(rulesets, MERGE_THRESHOLDS, Project(tmp_path)), rows) == {
        (0, 1),
        (0, 2),
    }
    indexers = [{"indexer": "Neighbours"} | module_options]
    assert find_linked_pairs(
        build_rule_matcher(rulesets, MERGE_THRESHOLDS, Project(tmp_path), indexers=indexers), rows
    ) == {(0, 1)}


def test_sorted_neighbourhood_keeps_no_state_between_calls():
    window = {"indexer": "SortedNeighbourhood", "entityPropertyPath": "v", "options": {"window": 3}}
    matcher = build_rule_matcher([build_ruleset(1, build_rule("zip"))], MERGE_THRESHOLDS, indexers=[window])
    for names in ("abc", "xyz"):
        assert find_linked_pairs(matcher, [{"v": name, "zip": "1"} for name in names]) == {(0, 1), (1, 2)}


@pytest.mark.parametrize(
    ("datatype", "name", "values"),
    [
        ("date", "Date", ["2014-01-06Z", "2014-01-06+02:00", "2015-03-09", None]),
        ("long", "Exact", [str(2**53), str(2**53), str(2**53 + 1), None]),
    ],
)
def test_feature_receives_zoned_dates_and_long_integers_unchanged(datatype, name, values):
    entity = Entity.parse({"info": {"title": "T"}, "definitions": {"T": {"properties": {"v": {"datatype": datatype}}}}})
    matcher = build_rule_matcher([build_ruleset(1, build_feature_rule("v", name))], MERGE_THRESHOLDS, entity=entity)
    assert find_linked_pairs(matcher, [{"v": value} for value in values]) == {(0, 1)}
