"""Data Hub's match and merge interceptors, `tripleMerge` and `targetPermissions`."""

import json

import pytest
from support.hub_fixtures import run_flow
from support.people import RULES, SINGLE_VALUE_MERGE, get_entity_groups, load_and_master, write_project
from support.project_builders import write_modules

from goldhub.api.datahub.smart_mastering import SmartMasteringService

MODULE = """
import json

def get_city(value):
    return value["envelope"]["instance"]["Person"]["city"]

def keep_cities_apart(score, left, right, rulesets):
    return score if get_city(left["value"]) == get_city(right["value"]) else 0

def double_name_score(score, left, right, rulesets):
    return score + sum(ruleset["score"] for ruleset in rulesets if ruleset["name"] == "first+last")

def restrict_to_city(query, value):
    return f"cts.andQuery([{query}, cts.jsonPropertyValueQuery('city', {json.dumps(get_city(value))})])"

def exclude_rome(query):
    return f"cts.andNotQuery({query}, cts.jsonPropertyValueQuery('city', 'Rome'))"

def link_sources(options, documents, sources, settings):
    return [{"triple": {"subject": settings["subject"], "object": source["documentUri"]}} for source in sources]

def tag_merged(content, details, entity):
    if details["action"] == "merge":
        content["context"]["collections"].append(f"{entity}-tagged")
    return content

def read_document(content, details, entity):
    return content if content["value"] else None
"""
RECORDS = {
    name: {"email": "e", "city": city} for name, city in zip("abcd", ("Oslo", "Oslo", "Rome", "Rome"), strict=True)
}
NAMESAKES = {name: {"first": "Ann", "last": "Lee", "city": "Pisa"} for name in "xy"}


def list_functions(*names):
    return [{"path": "/rules.sjs", "function": name} for name in names]


@pytest.mark.parametrize(
    ("options", "expected_groups"),
    [
        ({"scoreDocumentInterceptors": list_functions("keepCitiesApart", "doubleNameScore")}, ["a b", "c d", "x y"]),
        ({"filterQueryInterceptors": list_functions("restrictToCity")}, ["a b", "c d", "x", "y"]),
        (
            {
                "baselineQueryInterceptors": list_functions("excludeRome"),
                "filterQueryInterceptors": list_functions("restrictToCity"),
            },
            ["a b", "c", "d", "x", "y"],
        ),
    ],
)
def test_match_interceptors_decide_full_and_incremental_runs_alike(hub, options, expected_groups):
    write_project(hub.project.root, RULES | options)
    assert list(hub.check().to_port) == ["/rules.sjs"]
    write_modules(hub.project.root, rules=MODULE)
    load_and_master(hub, a=RECORDS["a"], c=RECORDS["c"], **NAMESAKES)
    load_and_master(hub, b=RECORDS["b"])
    hub.add_record("crm", "d", RECORDS["d"])
    assert get_entity_groups(hub) == expected_groups
    run_flow(hub, "people", full=True)
    assert get_entity_groups(hub) == expected_groups


def test_auto_matcher_rejects_options_that_only_rules_use(hub):
    options = {"filterQuery": "cts.trueQuery()", "scoreDocumentInterceptors": list_functions("keepCitiesApart")}
    write_project(hub.project.root, options)
    [error] = hub.check().flows["people"]
    assert 'does not use "filterQuery" and "scoreDocumentInterceptors"' in error


def test_merge_outputs_get_their_triples_collections_and_permissions(hub):
    options = {
        "tripleMerge": {"at": "/rules.sjs", "function": "linkSources", "subject": "s"},
        "customApplyDocumentContextInterceptors": list_functions("tagMerged"),
        "targetPermissions": {"onMerge": {"add": "vip,read"}, "onNotification": {"add": ["reviewer,read"]}},
    }
    write_modules(hub.project.root, rules=MODULE)
    write_project(hub.project.root, merge=SINGLE_VALUE_MERGE | options)
    load_and_master(hub, a=RECORDS["a"], b=RECORDS["b"], **NAMESAKES)
    [merged_uri] = hub.uris("Person-tagged")
    merged = hub.document(merged_uri)
    triples = json.loads(merged.value)["envelope"]["triples"]
    assert [triple["triple"]["object"] for triple in triples] == ["/Person/crm/a.json", "/Person/crm/b.json"]
    assert merged.permissions == {"vip": ["read"]}
    for role, expected_counts in (("reader", [0, 0, 0]), ("vip", [1, 0, 0]), ("reviewer", [0, 1, 1])):
        user_hub = hub.with_user("bo", ["reader", role])
        counts = [len(list(user_hub.uris(f"sm-Person-{name}"))) for name in ("merged", "notification")]
        assert [*counts, SmartMasteringService(user_hub).list_notifications()[0]] == expected_counts


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"targetPermissions": {"onArchive": {"add": "vip,read"}}}, "the permissions of onArchive cannot be changed"),
        ({"customApplyDocumentContextInterceptors": list_functions("readDocument")}, '"value" is not available'),
        ({"features": {"temporal": {"enabled": True}}}, "features: temporal is not supported"),
        ({"sourceQueryIsModule": True, "sourceModule": {"modulePath": "/rules.sjs"}}, "needs modulePath and func"),
    ],
)
def test_merge_option_that_cannot_be_honoured_is_an_error(hub, options, expected_error):
    write_modules(hub.project.root, rules=MODULE)
    write_project(hub.project.root, merge=options)
    assert any(expected_error in error for error in hub.check().flows["people"])
