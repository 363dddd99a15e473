"""Which values survive a merge, and how their origins are reported."""

import io
import json
import random
import zipfile

import pyarrow as pa
import pytest
from support.hub_fixtures import write_files
from support.survivorship_builders import EMPTY_PROJECT, PET_ENTITY, build_member_table

from goldhub.common.errors import ProjectError
from goldhub.model.merge_settings import MergeSettings
from goldhub.model.project import Project
from goldhub.survivorship import golden_records
from goldhub.survivorship.golden_records import build_golden_records, compute_value_origins
from goldhub.survivorship.headers import build_audit_headers, merge_headers, merge_triples
from goldhub.survivorship.value_origins import CandidateValue, ValueOrigin

BEST_VALUE_STRATEGY = {"default": True, "maxValues": 1, "cleanValues": True, "priorityOrder": {"frequencyWeight": 1}}


def build_settings(*items, **options):
    return MergeSettings.from_options({"mergeRules": list(items)} | options)


def build_single_value_rule(path, **weights):
    return {"entityPropertyPath": path, "maxValues": "1", "maxSources": "All", "priorityOrder": weights}


def compute_golden(members, settings, pins=(), project=EMPTY_PROJECT):
    return json.loads(build_golden_records(members, PET_ENTITY, settings, pins, project)["golden"][0].as_py())


def build_address(street, code):
    return {"Address": {"street": street, "zip": code}}


def compute_expected_values(records, rule):
    """Apply the five steps of docs/survivorship.md to one property. `records` are (source, day, values)."""
    order = rule["priorityOrder"]
    weights = {item["sourceName"]: item["weight"] for item in order["sources"]}
    days = sorted({day for _, day, _ in records})
    scored = [
        (weights.get(source, 0), (days.index(day) + 1) / len(days) * order["timeWeight"], day, values)
        for source, day, values in records
        if values
    ]
    ranked = sorted(
        range(len(scored)), key=lambda index: (-max(scored[index][:2]), -min(scored[index][:2]), -scored[index][2])
    )
    records_by_value = {}
    for index in sorted(ranked[: rule["maxSources"]]):
        for value in dict.fromkeys(scored[index][3]):
            records_by_value.setdefault(value, []).append(scored[index])

    def get_sort_key(value):
        source, count = sum(scored_record[0] for scored_record in records_by_value[value]), len(records_by_value[value])
        length = order["lengthWeight"] * (len(value) == max(map(len, records_by_value)))
        frequency = order["frequencyWeight"] * (count / max(map(len, records_by_value.values())))
        best = max(source, length, frequency, *(scored_record[1] for scored_record in records_by_value[value]))
        uses_frequency = bool(order["frequencyWeight"])
        newest = max(scored_record[2] for scored_record in records_by_value[value])
        return best, source, count * uses_frequency, newest, len(value) * uses_frequency * bool(rule["maxValues"])

    return sorted(records_by_value, key=get_sort_key, reverse=True)[: rule["maxValues"]]


@pytest.mark.parametrize("seed", range(30))
def test_ranking_follows_the_stated_steps_in_any_row_order_and_origins_agree(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(golden_records, "_BATCH_BYTES", rng.choice([500, 10**6]))
    order = {key: rng.choice([0, 0, 5, 10]) for key in ("timeWeight", "lengthWeight", "frequencyWeight")}
    order["sources"] = [{"sourceName": name, "weight": rng.randint(1, 9)} for name in "ab"[: rng.randint(0, 2)]]
    rule = {
        "maxValues": rng.choice([None, 1, 2]),
        "maxSources": rng.choice([None, 1, 3]),
        "priorityOrder": order,
    }
    settings, pool = build_settings(rule | {"entityPropertyPath": "tags"}), ["x", "X", "yy", "éé", 'z,"}', "zzz"]
    entities = [entity for entity in range(-4, 8) for _ in range(rng.choice([2, 3, 5, 70]))]
    records = [(rng.choice("abc"), rng.randint(0, 3), rng.choices(pool, k=rng.randint(0, 2))) for _ in entities]
    sources, days, lists = zip(*records, strict=True)
    members = build_member_table(*({"tags": tags} for tags in lists), entities=entities, sources=sources, days=days)

    shuffled = members.take(rng.sample(range(len(members)), len(members)))
    result = build_golden_records(shuffled, PET_ENTITY, settings, [], EMPTY_PROJECT).to_pylist()
    assert [row["entity"] for row in result] == list(range(-4, 8))
    for row in result:
        member_indices = sorted((index for index, entity in enumerate(entities) if entity == row["entity"]), key=str)
        expected = compute_expected_values([records[index] for index in member_indices], rule)
        assert json.loads(row["golden"]) == {"tags": expected}
        assert [
            origin.value
            for origin in compute_value_origins(members.take(member_indices), PET_ENTITY, settings, [], EMPTY_PROJECT)
        ] == expected


def test_without_rules_all_distinct_values_survive_newest_first_and_blanks_never_beat_them():
    members = build_member_table(
        {"name": "Rex", "seen": "x", "tags": ["a"], "home": build_address("High St", "1"), "other": None},
        {"name": "rex", "seen": "x", "tags": [], "home": build_address("", None), "vets": []},
        {"name": " ", "seen": None, "other": ""},
    )
    merged = compute_golden(members, build_settings())
    assert list(merged.items()) == [
        ("name", ["rex", "Rex"]),
        ("seen", "x"),
        ("tags", ["a"]),
        ("home", build_address("High St", "1")),
        ("vets", []),
        ("other", ""),
    ]


def test_singleton_content_and_numeric_precision_are_preserved():
    singleton, digits = '{ "tags" : ["b", "a", "b"], "n": 1.10 }', '{"n":123456789012345678901234567890.10}'
    members = build_member_table(singleton, digits, digits, "{}", "{}", entities=[1, 2, 2, 3, 3])
    settings = build_settings(mergeStrategies=[BEST_VALUE_STRATEGY])
    assert build_golden_records(members, PET_ENTITY, settings, [], EMPTY_PROJECT)["golden"].to_pylist() == [
        singleton,
        digits,
        "{}",
    ]
    assert [origin.value for origin in compute_value_origins(members[:1], PET_ENTITY, settings, [], EMPTY_PROJECT)] == [
        "b",
        "a",
        "b",
        1.1,
    ]
    pinned = build_golden_records(
        members, PET_ENTITY, settings, [(2, "name", "Rex"), (9, "name", "Gone")], EMPTY_PROJECT
    )
    assert pinned["golden"][1].as_py() == digits[:-1] + ',"name":"Rex"}'
    assert len(build_golden_records(members[:0], PET_ENTITY, settings, [], EMPTY_PROJECT)) == 0


@pytest.mark.parametrize(
    ("names", "best", "rule"),
    [
        (["Rex", "Rex", "Max"], "Rex", "most frequent"),
        (["Maximus", "Rex"], "Rex", "newest"),
        (["JOSE  MARIA", "José María", "jose maria ", "Pepe", "Pepe"], "José María", "most frequent"),
        (["Ольга", "ОЛЬГА", "Оля"], "Ольга", "most frequent"),
        (["ann@x.example", "Ann@X.example"], "ann@x.example", "best spelling"),
        (["Rex", "N/A", "n/a", "-", "000-000-0000"], "Rex", "only real value"),
        (["Null", ""], "Null", "only value"),
    ],
)
def test_the_best_value_is_the_most_frequent_in_its_best_spelling(names, best, rule):
    members, settings = (
        build_member_table(*({"name": name} for name in names)),
        build_settings(mergeStrategies=[BEST_VALUE_STRATEGY]),
    )
    assert compute_golden(members, settings) == {"name": best}
    assert [origin.rule for origin in compute_value_origins(members, PET_ENTITY, settings, [], EMPTY_PROJECT)] == [rule]


def test_origin_reports_source_uris_rule_and_rejected_values():
    members = build_member_table({"name": "Rex"}, {"name": "Maximus"}, {"name": "Rex"}, sources=["vet", "web", "web"])
    settings = build_settings(
        build_single_value_rule("name", sources=[{"sourceName": "vet", "weight": "8"}], lengthWeight=5)
    )
    assert compute_value_origins(members, PET_ENTITY, settings, [], EMPTY_PROJECT) == [
        ValueOrigin("name", "Rex", ["/0", "/2"], "source priority", [CandidateValue("Maximus", ["/1"])])
    ]
    assert compute_value_origins(members, PET_ENTITY, settings, [(7, "name", "Maximus")], EMPTY_PROJECT) == [
        ValueOrigin("name", "Maximus", ["/1"], "pinned", [CandidateValue("Rex", ["/0", "/2"])])
    ]


def test_a_nested_rule_merges_a_structure_by_parts_and_chooses_among_whole_items():
    old, new = build_address("Long Street", "1"), build_address("Short", "2")
    members = build_member_table({"home": old, "vets": [old]}, {"home": new, "vets": [new]}, {"home": None})
    assert compute_golden(members, build_settings()) == {"home": [new, old], "vets": [new, old]}
    settings = build_settings(
        build_single_value_rule("home.street", lengthWeight=1),
        build_single_value_rule("home.zip"),
        build_single_value_rule("vets.street", lengthWeight=1),
    )
    assert compute_golden(members, settings) == {"home": build_address("Long Street", "2"), "vets": [old]}
    assert [
        (origin.path, origin.uris, origin.rule)
        for origin in compute_value_origins(members, PET_ENTITY, settings, [], EMPTY_PROJECT)
    ] == [
        ("home.street", ["/0"], "longest"),
        ("home.zip", ["/1"], "newest"),
        ("vets.street", ["/0"], "longest"),
        ("vets.zip", ["/0"], "longest"),
    ]
    assert compute_golden(members, settings, [(7, "home.zip", "9")])["home"] == build_address("Long Street", "9")


@pytest.mark.parametrize(
    "location",
    [
        {"entityPropertyPath": "seen"},
        {"documentXPath": "/es:envelope/es:instance/Pet/seen"},
        {"documentXPath": "/envelope/headers/seen"},
    ],
)
def test_last_updated_time_overrides_load_time(location):
    times = ["2031-01-01Z", "2031-01-01T02:00:00+05:00", "soon"]
    members = build_member_table(*({"name": name, "seen": time} for name, time in zip("abc", times, strict=True)))
    settings = build_settings(build_single_value_rule("name"), lastUpdatedLocation=location)
    for column in settings.columns:
        members = members.append_column(column, pa.array([[time] for time in times]))
    assert compute_golden(members, settings)["name"] == "a"


def test_duplicates_can_be_retained():
    settings = build_settings({"entityPropertyPath": "name", "retainDuplicateValues": True})
    assert compute_golden(build_member_table({"name": "Rex"}, {"name": "Rex"}), settings) == {"name": ["Rex", "Rex"]}


def test_merge_function_returns_input_items_or_new_values(tmp_path):
    module = """
def from_vet(name, items, rule):
    return [item for item in items if any(source["name"] == "vet" for source in item["sources"])]

def joined(name, items, rule):
    return rule["glue"].join([name, *(item["values"] for item in items)])
"""
    write_files(tmp_path, {"src/main/ml-modules/root/m.py": module})
    members = build_member_table({"name": "Rex", "seen": "a"}, {"name": "Max", "seen": "b"}, sources=["vet", "web"])
    first = {"entityPropertyPath": "name", "mergeModulePath": "/m.sjs", "mergeModuleFunction": "fromVet"}
    second = first | {"entityPropertyPath": "seen", "mergeModuleFunction": "joined"}
    settings, project = build_settings(first, second | {"glue": "+"}), Project(tmp_path)
    assert compute_golden(members, settings, project=project) == {"name": "Rex", "seen": "seen+a+b"}
    value_origins = compute_value_origins(members, PET_ENTITY, settings, [], project)
    assert [(origin.uris, origin.rule) for origin in value_origins] == [
        (["/0"], "function from_vet"),
        (["/0", "/1"], "function joined"),
    ]
    with pytest.raises(ProjectError, match=r"""joined failed on "seen" of /0: KeyError: 'glue' .*line 6"""):
        compute_golden(members, build_settings(second), project=project)


def test_headers_merge_like_properties_and_report_contributions():
    members = build_member_table({"name": "Rex"}, {"name": "Max"}, sources=["vet", "web"])
    settings = build_settings({"documentXPath": "/envelope/headers/by"}, mergeStrategies=[BEST_VALUE_STRATEGY])
    headers = [{"sources": [{"name": name}], "by": name, "on": name} for name in ("vet", "web")]
    assert merge_headers(members, headers, PET_ENTITY, settings, EMPTY_PROJECT) == {
        "by": ["web", "vet"],
        "on": "web",
        "sources": [{"name": "web"}, {"name": "vet"}],
    }
    audit_headers = build_audit_headers(
        "/m",
        "now",
        members,
        compute_value_origins(members, PET_ENTITY, settings, [], EMPTY_PROJECT),
        PET_ENTITY,
        settings,
    )
    assert [merge["contributions"] for merge in audit_headers["merges"]] == [[], ["/envelope/instance/Pet/name"]]
    with zipfile.ZipFile(io.BytesIO(bytes.fromhex(audit_headers["merge-options"]["value"]))) as archive:
        assert json.loads(archive.read("options.json")) == settings.options
    assert merge_triples([[{"s": 2, "o": 1}], [{"o": 1, "s": 2}, {"s": 1}]]) == [{"s": 2, "o": 1}, {"s": 1}]


def test_legacy_merge_options_are_equivalent():
    legacy = {
        "propertyDefs": {"properties": [{"name": "code", "localname": "zip"}]},
        "mergeStrategies": [{"name": "long", "maxValues": "1", "length": {"weight": "10"}}],
        "merging": [
            {"propertyName": "code", "strategy": "long", "maxValues": "5"},
            {
                "default": "true",
                "maxValues": "1",
                "sourceWeights": [{"source": {"name": "vet", "weight": "3"}}],
            },
        ],
        "algorithms": {"collections": {"onMerge": {"add": {"collection": ["x"]}, "remove": {"collection": ["Pet"]}}}},
    }
    settings = MergeSettings.from_options({"mergeOptions": legacy})
    members = build_member_table(
        {"home": build_address("a", "1")}, {"home": build_address("b", "22")}, sources=["vet", "web"]
    )
    assert compute_golden(members, settings) == {"home": build_address("a", "22")}
    assert settings.get_collection_changes("onMerge", "Pet") == (
        ("sm-Pet-merged", "sm-Pet-mastered", "x"),
        ("sm-Pet-archived", "Pet"),
    )
    assert settings.get_collection_changes("onArchive", None) == (("mdm-archived",), ("mdm-content",))


def test_errors_in_merge_rules_are_reported_together():
    with pytest.raises(ProjectError) as error_info:
        build_settings(
            {"entityPropertyPath": "name", "maxValues": "few"},
            {"entityPropertyPath": "a", "mergeStrategyName": "x"},
        )
    assert str(error_info.value).splitlines() == [
        'merge rule 1: maxValues must be a whole number of at least 1, not "few".',
        'merge rule 2: there is no strategy "x".',
    ]
    errors = build_settings(
        build_single_value_rule("home.stret"), {"documentXPath": "/envelope/instance/Pet/name[1]"}
    ).find_errors(PET_ENTITY)
    assert errors[0] == 'merge rule 1: Pet has no property "home.stret". Did you mean "home.street"?'
    assert errors[1].startswith("merge rule 2: documentXPath must be a path without predicates")
